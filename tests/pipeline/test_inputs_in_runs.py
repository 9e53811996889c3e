"""Signed links, faulty links and earlier results, through whole runs."""

from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd
import pytest

from flows.commands.detect import detect_files
from flows.commands.export import export_run
from storage.decoding import encode_jpeg, encode_png
from storage.folder import Folder
from tests.files.sites import manifest, site
from tests.jobs import picture, run_directly, saliency, summary_of


def all_that_is_in(folder):
    files = [path for path in Path(folder).rglob("*") if path.is_file()]
    tables = [pd.read_parquet(path).to_csv() for path in files if path.suffix == ".parquet"]
    return "".join([*map(str, files), *tables, *(path.read_text("latin-1") for path in files)])


@pytest.fixture
def signed():
    """Serves pictures by number, and `listing`, to those who know the current `signature`."""

    def answer(request):
        path, query = urlsplit(request.path)[2:4]
        if query != f"sig={server.signature}":
            return 403, {}, b""
        if path == "/set.csv":
            return 200, {}, f"url\n{server.listing()}".encode()
        if path == "/500.png" and request.command == "GET":
            return 500, {}, b""
        return 200, {"ETag": '"1"'}, encode_png(picture(int(path[1:-4]))[0])

    with site(answer) as server:
        server.signature, server.numbers = "HUSH1", [0, 1]
        server.listing = lambda: "".join(
            f"{n}.png?sig={server.signature}\n" for n in server.numbers
        )
        server.link = lambda name: (
            f"{server.url.replace('//', '//me:HUSH0@')}/{name}?sig={server.signature}"
        )
        yield server


def test_a_run_shows_no_secret_and_still_finds_its_images(
    signed, tmp_path, running_prefect, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "private"))
    monkeypatch.setenv("SALIENCY_RETRY_SECONDS", "0.3")
    (shared := tmp_path / "shared").mkdir()
    signed.numbers = [0, 1, 500]
    arguments = "run", signed.link("set.csv"), "-m", "ft", "--workers", 1, "--save-maps"
    done = saliency(*arguments, status=3, cwd=shared)
    out = shared / "runs/set"
    assert (summary_of(out)["images"], summary_of(out)["failed"]) == (3, 1)
    export_run(str(out), ["cutouts"])
    assert sorted(path.name for path in out.glob("exports/**/*.png")) == ["0.png", "1.png"]
    assert "answered 500" in done.stderr
    assert "HUSH" not in done.stdout + done.stderr + all_that_is_in(shared)


def test_links_signed_anew_serve_an_export_and_are_not_read_again(signed, tmp_path):
    def sign(signature):
        signed.signature = signature
        return manifest(tmp_path, [signed.link(f"{n}.png") for n in range(2)])

    out = tmp_path / "out"
    run_directly(sign("HUSH1"), methods=["ft"], out=out)
    listed = sign("HUSH2")
    export_run(str(out), ["cutouts"])
    assert len(list(out.glob("exports/**/*.png"))) == 2
    details = run_directly(listed, methods=["ft"], out=out).details
    assert (details["files_identified"], details["computed"]) == (0, {})


def test_a_link_without_a_version_follows_its_content(tmp_path):
    hashes = []

    def answer(request):
        return 200, {}, encode_png(picture(len(hashes))[0]).ljust(20_000)  # of one size

    with site(answer) as server:
        listed = manifest(tmp_path, [f"{server.url}/a.png"])
        for _ in range(2):
            run_directly(listed, methods=["ft"], out=tmp_path / "out")
            hashes.append(pd.read_parquet(tmp_path / "out/images.parquet").image_hash[0])
    assert hashes[0] != hashes[1]


def test_detect_names_a_map_without_the_links_secrets(signed, tmp_path):
    signed.signature = "HUSH.1/2"
    reasons = detect_files([signed.link("0.png"), signed.link("1.png") + "3"], str(tmp_path), "ft")
    assert [path.name for path in tmp_path.iterdir()] == ["0.png"]
    assert list(map(bool, reasons.values())) == [False, True]
    assert "HUSH" not in str(reasons)


def test_no_result_that_lies_among_the_photos_is_taken_for_an_input(tmp_path):
    photos = Folder(tmp_path)
    photos.write("a.jpg", encode_jpeg(picture(0)[0]))
    detect_files([f"{tmp_path}/a.jpg"], str(tmp_path), "ft")
    settings = {"methods": ["ft"], "out": tmp_path / "out", "save_maps": True}
    run_directly(tmp_path, report=True, **settings)
    export_run(f"{tmp_path}/out", ["maps", "masks", "cutouts", "overlays"])
    results = [path for path in (tmp_path / "out").rglob("a.*") if path.is_file()]
    assert len(results) == 5
    for number, path in enumerate(results):
        photos.write(f"{number}/a{path.suffix}", path.read_bytes())
    with (tmp_path / "film.jpg").open("wb") as file:
        file.truncate(20 << 30)
    result = run_directly(tmp_path, **settings)
    [dataset] = result.details["datasets"]
    assert (dataset["images"], dataset["masks"]) == (2, 0)
    assert list(result.failures.image) == ["film.jpg"]
