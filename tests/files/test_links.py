"""Links: their secrets, their names, and what a faulty one costs."""

import base64
import logging
import socket
import stat
import threading
from email.utils import formatdate
from types import SimpleNamespace

import pytest

from storage.datasets import Source
from storage.datasets.manifest import PRIVATE_LINKS
from storage.errors import AccessRefused, BadInput, StorageFault, TooLarge
from storage.folder import Folder, inputs, read_file, retries, stat_file
from storage.folder.inputs import add_witnesses, read_input
from storage.folder.redaction import keep_private, with_secrets, without_secrets
from tests import servers
from tests.files.samples import MASK_FILE, PHOTO_FILE, scanned, zipped
from tests.files.sites import PICTURE, manifest, site


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between attempts, which pass on a clock of their own."""
    pauses = []
    clock = SimpleNamespace(sleep=pauses.append, monotonic=lambda: sum(pauses))
    monkeypatch.setattr(retries, "time", clock)
    monkeypatch.setenv("SALIENCY_RETRY_SECONDS", "60")
    inputs._witnesses.cache_clear()
    earlier = set(threading.enumerate())
    yield pauses
    # A scan that fails leaves requests behind, which would pause on the next test's clock.
    for thread in set(threading.enumerate()) - earlier:
        if thread.name.startswith("ThreadPoolExecutor"):
            thread.join()


def rows_of(location):
    return scanned(location).table.to_pylist()


def problems(location):
    return {row["name"].rpartition("/")[2]: row["image_problem"] for row in rows_of(location)}


@pytest.mark.parametrize(
    ("link", "public"),
    [
        ("https://me:{}@h/a@2x.jpg", "https://h/a@2x.jpg"),
        ("https://me:p@{}@h:8/a.jpg", "https://h:8/a.jpg"),
        ("https://me:p/{}@h/a.jpg", "https://h/a.jpg"),
        ("https://{}@h/a.jpg", "https://h/a.jpg"),
        ("s3://key:{}@bucket/a.jpg", "s3://bucket/a.jpg"),
        ("https://h/a.jpg?id=7&X-Amz-Date={0}&X-Amz-Signature={0}", "https://h/a.jpg?id=7"),
        ("https://h/a.jpg?X-Goog-Expires=9&X-Goog-Signature={}", "https://h/a.jpg"),
        ("https://h/a.jpg?AWSAccessKeyId={0}&Expires={0}&Signature={0}", "https://h/a.jpg"),
        ("https://h/a.jpg?Policy={0}&Key-Pair-Id={0}&w=800", "https://h/a.jpg?w=800"),
        ("https://h/a.jpg?sv=1&se={0}&sp=r&sig=a/{0}+=", "https://h/a.jpg"),
        ("https://h/a.jpg?alt=media&token={0}&apiKey={0}", "https://h/a.jpg?alt=media"),
        ("https://h/a.zip?sig={}!/b/c.jpg", "https://h/a.zip!/b/c.jpg"),
        ("Cannot read http://h/a b.jpg?sig={}: why?", "Cannot read http://h/a b.jpg: why?"),
        ('["http://h/a?key={0}","http://h/b?key={0}"]', '["http://h/a","http://h/b"]'),
    ],
)
def test_a_link_signed_anew_has_the_same_public_form(link, public):
    assert {without_secrets(link.format(secret)) for secret in ("one", "two")} == {public}
    assert without_secrets(public) == public


@pytest.mark.parametrize("query", ["k={}", "{}", "file=https://x/a?sig={}", "w=1#{}"])
def test_an_unknown_parameter_is_hidden_but_tells_links_apart(query):
    one, two = (without_secrets(f"http://h/a?{query.format(text)}") for text in ("hush1", "hush2"))
    assert one != two == without_secrets(two)
    assert "hush" not in one


@pytest.mark.parametrize(
    "text", ["/a?sig=1", "s3://b/what?.jpg", "abfs://box@account/a", "http://h:80/a@2x.jpg"]
)
def test_what_is_no_secret_stays(text):
    assert without_secrets(text) == text


def test_only_its_user_gets_a_secret_back(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    with site(lambda request: PICTURE) as server:
        public = keep_private(link := f"{server.url}/a.jpg?sig=hush")
        [file] = (path for path in tmp_path.rglob("*") if path.is_file())
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        assert rows_of(manifest(tmp_path, [public], f"{PRIVATE_LINKS}url"))[0]["image"] == link
        assert rows_of(manifest(tmp_path, [public]))[0]["image"] == public
    assert with_secrets(keep_private(public)) == public != link


def test_a_password_is_sent_to_its_own_server_alone_and_never_logged(caplog):
    seen = {}

    def answer(request):
        seen[request.path] = request.headers.get("Authorization")
        return PICTURE if request.path == "/b" else (302, {"Location": f"{other.url}/b"}, b"")

    with site(answer) as first, site(answer) as other, caplog.at_level(logging.INFO):
        assert read_file(first.url.replace("//", "//me:hush%40@") + "/a?sig=hush") == PHOTO_FILE
    assert seen == {"/a?sig=hush": f"Basic {base64.b64encode(b'me:hush@').decode()}", "/b": None}
    assert first.url in caplog.text
    assert "hush" not in caplog.text


def test_a_link_signed_anew_is_the_same_image(tmp_path):
    with site(lambda request: PICTURE) as server:
        links = [f"{server.url}/a.jpg?id=7&sig=a/{secret}" for secret in ("old", "new")]
        [old], [new] = (rows_of(manifest(tmp_path, [link])) for link in links)
        assert rows_of(manifest(tmp_path, links)) == [new] == [old | {"image": links[1]}]
        assert [row["name"] for row in rows_of(links[0])] == ["a~id=7.jpg"]
    assert new["name"].endswith("/a~id=7.jpg")


def test_links_that_differ_only_in_a_token_are_different_images(tmp_path):
    with site(lambda request: (200, {"ETag": '"1"'}, request.path.encode())) as server:
        rows = rows_of(manifest(tmp_path, [f"{server.url}/get?token=hush{n}" for n in (1, 2)]))
        assert {read_file(row["image"])[-1:] for row in rows} == {b"1", b"2"}
    assert rows[0]["image_stamp"] != rows[1]["image_stamp"]
    assert "hush" not in rows[0]["name"] + without_secrets(rows[0]["image"])


def test_a_signed_zip_is_read_in_place():
    archive = zipped({"images/a.jpg": PHOTO_FILE, "masks/a.png": MASK_FILE})
    with site(lambda request: (200 if "=a/b" in request.path else 403, {}, archive)) as server:
        source = Source(f"{server.url}/set.zip?sig=a/b")
        [row] = source.scan().table.to_pylist()
        assert (source.name, row["name"], read_file(row["mask"])) == ("set", "a.jpg", MASK_FILE)


def test_names_of_links_stay_as_a_manifest_grows(tmp_path):
    with site(lambda request: PICTURE) as one, site(lambda request: PICTURE) as two:
        paths = ["a.jpg?id=7", "a.jpg?id=8", "a.jpg?id=10", "a.jpg", "a.jpg?k=x", "2026/a.jpg"]
        links = [*(f"{one.url}/{path}" for path in paths), f"{two.url}/a.jpg"]
        alone = {link: rows_of(manifest(tmp_path, [link]))[0]["name"] for link in links}
        assert {row["image"]: row["name"] for row in rows_of(manifest(tmp_path, links))} == alone


@pytest.mark.parametrize(
    ("headers", "is_recognised"),
    [({}, False), ({"ETag": 'W/"1"'}, True), ({"Last-Modified": formatdate(1e9)}, True)],
)
def test_a_link_that_cannot_say_it_is_unchanged_is_read_again(tmp_path, headers, is_recognised):
    with site(lambda request: (200, headers, PHOTO_FILE)) as server:
        listed = manifest(tmp_path, [f"{server.url}/a.jpg"])
        assert (rows_of(listed) == rows_of(listed)) == is_recognised


@pytest.mark.parametrize(
    "answer",
    [
        lambda request: (200, {"Content-Disposition": "caf\xe9", "ETag": '"\xe9"'}, PHOTO_FILE),
        lambda request: (200, {"Content-Length": None, "Last-Modified": "0"}, PHOTO_FILE),
        lambda request: (501, {}, b"") if request.command == "HEAD" else PICTURE,
        lambda request: (500, {}, b"") if request.command == "HEAD" else PICTURE,
    ],
    ids=["accents", "no size", "501 to HEAD", "500 to HEAD"],
)
def test_an_odd_server_costs_nothing(tmp_path, answer):
    with site(answer) as server:
        [row] = rows_of(manifest(tmp_path, [f"{server.url}/a.jpg"]))
        assert (row["image_problem"], read_input(row["image"])) == (None, PHOTO_FILE)


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        ((500, {}, b""), "answered 500"),
        ((503, {}, b""), "answered 503"),
        ((429, {"Retry-After": 86400}, b""), "answered 429"),
        ((302, {"Location": "/bad.jpg"}, b""), "redirects in a loop"),
        ((302, {"Location": "nothing://a"}, b""), "not a valid address"),
        ((200, {"Content-Length": "many"}, b""), "does not answer"),
    ],
)
def test_a_bad_link_costs_its_row(tmp_path, bad, reason):
    with site(lambda request: bad if "bad" in request.path else PICTURE) as server:
        found = problems(manifest(tmp_path, [f"{server.url}/{n}.jpg" for n in ("bad", "good")]))
        assert found["good.jpg"] is None
        assert reason in found["bad.jpg"]
        with pytest.raises(BadInput, match=reason):
            read_input(f"{server.url}/bad.jpg")


def test_a_500_is_given_up_early_only_while_its_server_is_up(pauses):
    with site(lambda request: PICTURE if "good" in request.path else (500, {}, b"")) as server:
        add_witnesses([f"{server.url}/good.jpg"])
        with pytest.raises(BadInput):
            read_input(f"{server.url}/a.jpg")
        assert sum(pauses) < 5
        server.answer = lambda request: PICTURE if sum(pauses) > 30 else (500, {}, b"")
        assert read_input(f"{server.url}/a.jpg") == PHOTO_FILE


@pytest.mark.parametrize("status", [500, 503])
def test_an_outage_of_the_main_server_stops_the_run(tmp_path, status):
    with site(lambda request: (status, {}, b"")) as server:
        listed = manifest(tmp_path, [f"{server.url}/{n}.jpg" for n in range(3)])
        for action in (lambda: scanned(listed), lambda: read_input(f"{server.url}/0.jpg")):
            with pytest.raises(StorageFault, match=f"answered {status}"):
                action()
    with pytest.raises(StorageFault, match="does not answer"):
        scanned(listed)


def test_another_server_that_is_gone_costs_its_rows(tmp_path):
    with site(lambda request: PICTURE) as server, socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        gone = f"http://127.0.0.1:{closed.getsockname()[1]}/c.jpg"
        found = problems(manifest(tmp_path, [f"{server.url}/a.jpg", f"{server.url}/b.jpg", gone]))
    assert found["a.jpg"] is found["b.jpg"] is None
    assert "does not answer" in found["c.jpg"]


def test_a_name_that_no_server_has_is_not_waited_for(pauses, monkeypatch):
    def look_up(*_):
        raise socket.gaierror(socket.EAI_NONAME, "unknown")

    with site(lambda request: PICTURE) as server, pytest.raises(StorageFault, match="no server"):
        monkeypatch.setattr(socket, "getaddrinfo", look_up)
        read_input(f"{server.url}/a.jpg")
    assert pauses == []


@pytest.mark.parametrize("header", ["40", formatdate(1e9 + 40, usegmt=True)])
def test_retry_after_is_obeyed(pauses, monkeypatch, header):
    monkeypatch.setattr("storage.folder.web.time", SimpleNamespace(time=lambda: 1e9))
    with site(lambda request: PICTURE if pauses else (429, {"Retry-After": header}, b"")) as server:
        assert read_input(f"{server.url}/a.jpg") == PHOTO_FILE
    assert pauses == [40]


def test_one_refused_key_costs_its_row_and_refused_credentials_the_run(tmp_path, monkeypatch):
    refusal = (403, {}, b"<Error><Code>AccessDenied</Code></Error>")
    found = (200, {"ETag": '"1"', "Last-Modified": formatdate(1e9, usegmt=True)}, PHOTO_FILE)
    listed = manifest(tmp_path, [f"s3://bucket/{name}.jpg" for name in ("bad", "good")])
    with site(lambda request: found if "good" in request.path else refusal) as server:
        monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        for name, value in servers.s3_environment(server.url).items():
            monkeypatch.setenv(name, value)
        bad, good = problems(listed).values()
        assert ("access was refused" in bad, good) == (True, None)
        with pytest.raises(BadInput, match="access was refused"):
            read_input("s3://bucket/bad.jpg")
        server.answer = lambda request: refusal
        with pytest.raises(AccessRefused):
            scanned(listed)


def test_a_huge_file_is_not_read(tmp_path):
    with (tmp_path / "film.jpg").open("wb") as file:
        file.truncate(20 << 30)
    with site(lambda request: (200, {"Content-Length": 20 << 30}, b"")) as server:
        for url in (str(tmp_path / "film.jpg"), f"{server.url}/film.jpg"):
            with pytest.raises(TooLarge, match=r"film\.jpg is larger than 1,024 MiB"):
                read_input(url)


def test_the_limit_holds_in_a_bucket_and_where_no_size_is_given(s3):
    Folder(s3).write("a.jpg", PHOTO_FILE)
    with site(lambda request: (200, {"Content-Length": None}, PHOTO_FILE)) as server:
        assert stat_file(f"{server.url}/a.jpg").size == 0
        for url in (f"{s3}/a.jpg", f"{server.url}/a.jpg"):
            assert read_file(url, most_bytes=len(PHOTO_FILE)) == PHOTO_FILE
            with pytest.raises(TooLarge):
                read_file(url, most_bytes=len(PHOTO_FILE) - 1)
