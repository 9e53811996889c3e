"""Answers that S3 and web servers give, and that SeaweedFS cannot be made to give."""

import threading
from datetime import timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import obstore
import pytest

from storage.datasets import Source
from storage.errors import AccessRefused, BadInput, StorageFault
from storage.folder import Folder, read_file, stat_file, web
from storage.folder.backend import backend
from storage.folder.bucket_clients import connect
from tests import servers
from tests.files.samples import PHOTO_FILE, fill, scanned

FILE = (200, b"abc", {})


class Scripted(BaseHTTPRequestHandler):
    """Gives the server's `answers` in turn, and the last one from then on."""

    def answer(self):
        self.server.requests.append((self.command, self.path))
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        answers = self.server.answers
        status, body, headers = answers.pop(0) if len(answers) > 1 else answers[0]
        self.send_response_only(status)
        for name, value in ({"Content-Length": len(body), "ETag": '"1"'} | headers).items():
            if value is not None:
                self.send_header(name, value)
        self.send_header("Last-Modified", "Thu, 01 Jan 2026 00:00:00 GMT")
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_GET = do_HEAD = do_PUT = answer


@pytest.fixture
def server(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Scripted) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", []
        monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
        for name, value in servers.s3_environment(server.url).items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=(0.005,), daemon=True).start()
        yield server
        server.shutdown()


def error(status, code=""):
    return status, f"<Error><Code>{code}</Code></Error>".encode(), {}


def page(*keys, more=False, cut=False):
    rest = "<Size>3</Size><LastModified>2026-01-01T00:00:00Z</LastModified>"
    objects = "".join(f"<Contents><Key>{key}</Key>{rest}</Contents>" for key in keys)
    token = "<NextContinuationToken>next</NextContinuationToken>" * more
    body = f"<ListBucketResult>{objects}{token}</ListBucketResult>".encode()
    return 200, body[:20] if cut else body, {"Content-Length": len(body)}


def listed(url):
    return [entry.name for entry in Folder(url).list()]


@pytest.mark.parametrize("status", [408, 429, 503])
def test_a_busy_store_is_asked_again(server, status):
    server.answers = [error(status), FILE]
    assert read_file("S3://bucket/a") == b"abc"


def test_a_request_that_s3_timed_out_is_sent_again(server):
    timed_out = error(400, "RequestTimeout")
    server.answers = [timed_out, (200, b"", {}), timed_out, FILE, timed_out, page("p/a")]
    Folder("s3://bucket").write("a", b"abc")
    assert read_file("s3://bucket/a") == b"abc"
    assert listed("s3://bucket/p") == ["a"]
    assert [method for method, _ in server.requests] == ["PUT"] * 2 + ["GET"] * 4


@pytest.mark.parametrize(
    ("answer", "kind", "message"),
    [
        (error(301), StorageFault, "another region; set AWS_REGION"),
        (error(400, "AuthorizationHeaderMalformed"), StorageFault, "check AWS_REGION"),
        (error(400, "ExpiredToken"), StorageFault, "have expired"),
        (error(403, "RequestTimeTooSkewed"), StorageFault, "clock"),
        (error(403, "AccessDenied"), AccessRefused, "check the credentials"),
        (error(403, "InvalidObjectState"), BadInput, "archived; restore it"),
    ],
)
def test_refusals_name_their_cause(server, answer, kind, message):
    server.answers = [answer]
    with pytest.raises(kind, match=message):
        read_file("s3://bucket/a")


def test_a_listing_goes_on_after_an_empty_page_and_one_that_breaks_off(server, monkeypatch):
    monkeypatch.setattr("storage.folder.bucket._PAGE", 2)
    first = [page(more=True), page("p/a", "p/b", "p/c", more=True), page("p/d", cut=True)]
    server.answers = [*first, page("p/c", "p/d")]
    assert listed("s3://bucket/p") == ["a", "b", "c", "d"]
    assert "start-after=p%2Fb" in server.requests[-1][1]
    server.answers = [page("p/a", cut=True)]
    with pytest.raises(StorageFault, match="does not answer"):
        listed("s3://bucket/p")


@pytest.mark.parametrize("key", ["p//a", "p/./a", "p/Icon&#13;"])
def test_a_key_that_breaks_a_listing_is_named(server, key):
    server.answers = [page(key)]
    with pytest.raises(BadInput, match=r"the key 'p/.*' cannot be used; rename it"):
        listed("s3://bucket/p")


@pytest.mark.parametrize("answer", [error(403, "AccessDenied"), page("p//b")])
def test_a_manifest_needs_no_listing(server, tmp_path, answer):
    server.answers = [answer, FILE]
    (tmp_path / "set.txt").write_text("s3://bucket/p/a.jpg")
    [row] = scanned(f"{tmp_path}/set.txt").table.to_pylist()
    assert (row["image_bytes"], row["image_problem"]) == (3, None)


@pytest.mark.parametrize("answer", list(map(error, (400, 401, 403, 410, 501))))
def test_a_dead_link_is_one_bad_file(server, answer):
    server.answers = [answer]
    for action in (read_file, stat_file):
        with pytest.raises(BadInput, match=r"^Cannot read http://[\d.:]+/a\.jpg: [^?]*$"):
            action(f"{server.url}/a.jpg?key=secret")


@pytest.mark.parametrize("path", ["/a%2Fb.jpg?alt=media", "/a%2Bb.jpg", "/a//b.jpg", "/a%20b.jpg"])
def test_a_web_address_is_sent_as_it_is_written(server, path):
    server.answers = [FILE]
    assert read_file(server.url + path) == b"abc"
    assert server.requests == [("GET", path)]


@pytest.mark.parametrize("host", ["photos.s3.amazonaws.com", "photos.blob.core.windows.net"])
def test_a_web_address_is_never_taken_for_a_bucket(host):
    assert backend(f"https://{host}/a.jpg") is web  # which sends nothing


def test_signed_links(s3):
    def signed(name):
        client, key = connect(f"{s3}/{name}")
        return obstore.sign(client, "GET", key, timedelta(minutes=5))

    fill(s3, ["a b.jpg"])
    Folder(s3).write("set.csv", f"url\n{signed('a b.jpg')}\n".encode())
    source = Source(signed("set.csv"))
    [row] = source.scan().table.to_pylist()
    assert (source.name, row["name"], row["image_bytes"]) == ("set", "a b.jpg", len(PHOTO_FILE))
    assert read_file(row["image"]) == PHOTO_FILE
    with pytest.raises(BadInput, match=r"gone\.jpg does not exist"):
        scanned(signed("gone.jpg"))
