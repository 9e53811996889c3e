import os
import subprocess
import sys
from unicodedata import normalize

import pytest

from storage.datasets import Source
from storage.errors import BadInput
from storage.folder import Folder, read_file
from tests import servers
from tests.files.samples import MASK_FILE, PHOTO_FILE, fill, scanned, zipped
from tests.packing import parquet

PHOTOS, MASKS = ["images/a, é.jpg", "images/b/#1.jpg"], ["masks/a, é.png"]
CSV = 'image,mask\n"images/a, é.jpg","masks/a, é.png"\nimages/b/#1.jpg,\n'


FORMS = {
    "plain.csv": CSV.encode(),
    "excel.CSV": CSV.replace("\n", "\r\n").encode("utf-8-sig"),
    "unicode.csv": CSV.encode("utf-16"),
    "unicode.txt": f"Image\tMask\r\n{PHOTOS[0]}\t{MASKS[0]}\r\n{PHOTOS[1]}\t\r\n".encode("utf-16"),
    "macos.csv": normalize("NFD", CSV).encode(),
    "backslashes.csv": CSV.replace("/", "\\").encode(),
    "semicolons.csv": f"sep=;\nimage;mask\n{PHOTOS[0]};{MASKS[0]}\n;\n{PHOTOS[1]}\n".encode(),
    "title.csv": f"My photos,\n\n{CSV}\n,\n".encode(),
    "columns.tsv": (
        f"Name\tMask Path\tImage_Path \nx\t{MASKS[0]}\t {PHOTOS[0]}\ny\t\t./{PHOTOS[1]}\n"
    ).encode(),
    "repeats.csv": (CSV * 2).encode(),
    "headless.csv": CSV.partition("\n")[2].encode(),
    "pairs.lst": f'# pairs\n{PHOTOS[0]} {MASKS[0]}\n\n"{PHOTOS[1]}"'.encode(),
    "table.parquet": parquet({"size": [1, 2], "path": PHOTOS, "mask": [*MASKS, None]}),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_manifest_equals_its_folder(tmp_path, name):
    expected = scanned(fill(tmp_path, PHOTOS, MASKS)).table.to_pylist()
    Folder(tmp_path).write(name, FORMS[name])
    source = Source(f"{tmp_path}/{name}")
    assert (source.name, source.scan().table.to_pylist()) == (name.partition(".")[0], expected)


def test_a_manifest_in_a_bucket_takes_one_listing(s3, s3_proxy):
    expected = scanned(fill(s3, PHOTOS, MASKS)).table.to_pylist()
    Folder(s3).write("set.csv", f"{CSV}{s3}/images/gone.jpg\n".encode())
    s3_proxy.requests.clear()
    *rows, gone = scanned(f"{s3}/set.csv").table.to_pylist()
    assert rows == expected
    assert gone["image_problem"].endswith(f"does not exist: {s3}/images/gone.jpg")
    assert len(s3_proxy.requests) == 2


def test_a_short_manifest_does_not_list_a_large_bucket(s3, s3_proxy, monkeypatch, tmp_path):
    monkeypatch.setattr("storage.datasets.manifest._PAGE", 2)
    monkeypatch.setattr("storage.datasets.manifest._LISTED_PER_FILE", 1)
    *_, last = scanned(fill(s3, [f"{name}.jpg" for name in "abcz"])).table.to_pylist()
    expected = [last | {"name": f"{s3.removeprefix('s3://')}/z.jpg"}]
    Folder(tmp_path).write("list.txt", f"{s3}/z.jpg".encode())
    s3_proxy.requests.clear()
    assert scanned(f"{tmp_path}/list.txt").table.to_pylist() == expected
    assert [method for method, _ in s3_proxy.requests] == ["GET", "HEAD"]


def test_a_name_that_the_locale_cannot_spell_costs_its_row(tmp_path):
    Folder(fill(tmp_path, PHOTOS, MASKS)).write("set.csv", CSV.encode())
    program = f"""
from storage.datasets import Source
print(ascii(Source("{tmp_path}/set.csv").scan().table["image_problem"].to_pylist()))
"""
    ascii_only = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"}
    output = subprocess.check_output([sys.executable, "-c", program], env=ascii_only, text=True)
    assert output.endswith("set PYTHONUTF8=1 for such names', None]\n")


def test_web_addresses(tmp_path):
    with servers.web_server(fill(tmp_path, ["a b.jpg"])) as root:
        Folder(tmp_path).write("web.csv", f"url\n{root}/a%20b.jpg?key=1\n{root}/x/%2e\n".encode())
        row, odd = scanned(f"{tmp_path}/web.csv").table.to_pylist()
        host = root.removeprefix("http://").replace(":", "_")
        assert (row["name"], read_file(row["image"])) == (f"{host}/a b.jpg", PHOTO_FILE)
        assert odd["name"] == f"{host}/x/_"
        assert odd["image_problem"]


def test_paths_from_anywhere_get_safe_names(tmp_path):
    fill(tmp_path, ["x/a.jpg", "y/a.jpg"])
    Folder(tmp_path).write("z.zip", zipped({"a.jpg": PHOTO_FILE}))
    lines = f"../x/a.jpg\n{tmp_path}/y/a.jpg\n../z.zip!/a.jpg\n"
    Folder(tmp_path).write("lists/all.txt", lines.encode())
    table = scanned(f"{tmp_path}/lists/all.txt").table
    assert table["name"].to_pylist() == ["x/a.jpg", "y/a.jpg", "z/a.jpg"]
    assert table["image_bytes"].to_pylist() == [len(PHOTO_FILE)] * 3


def test_a_missing_mask_is_a_problem_and_given_masks_replace_it(tmp_path):
    fill(tmp_path, ["a.jpg"], ["other/a.png"])
    Folder(tmp_path).write("set.csv", b"image,mask\na.jpg,gone.png\n")
    [row] = scanned(f"{tmp_path}/set.csv").table.to_pylist()
    assert row["image_problem"].endswith("gone.png")
    [row] = scanned(f"{tmp_path}/set.csv", f"{tmp_path}/other").table.to_pylist()
    assert (row["image_problem"], row["mask_bytes"]) == (None, len(MASK_FILE))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.csv", b"", "names no images"),
        ("a.csv", b"image\n", "names no images"),
        ("a.csv", b"id,size\n1,2\n", "no column of images"),
        ("a.csv", CSV.encode("cp1252"), "CSV UTF-8"),
        ("a.csv", b"image\na,b.jpg\n", "does not fit its header"),
        ("a.csv", b'image\n"a.jpg\nb.jpg\n', "does not fit its header"),
        ("a.csv", b"image,mask\n,a.png\n", "no image for the mask"),
        ("a.txt", b"gone.jpg\n", "relative to the manifest's folder"),
        ("a.parquet", b"PAR1", "not a whole Parquet file"),
        ("a.parquet", parquet({"id": [1]}), "no column of images"),
        ("a.parquet", parquet({"image": [3]}), "paths as text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_manifests_are_named(tmp_path, name, data, message):
    Folder(tmp_path).write(name, data)
    with pytest.raises(BadInput, match=message):
        scanned(f"{tmp_path}/{name}")
