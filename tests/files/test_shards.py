"""Finding shards, and the samples in them."""

import io
import random
import re
import subprocess
import tarfile
import tracemalloc
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from storage.datasets import Columns, Indexes, Source, split
from storage.errors import BadInput
from storage.folder import Folder, read_file, stat_file
from storage.folder.inputs import read_from_shards
from storage.folder.ranges import ReadAhead
from storage.folder.tar import files_in
from tests.files.samples import MASK_FILE, PHOTO_FILE, fill
from tests.packing import SHARDS, files_of, parquet, parquet_shard, tar_shard, tarred
from tests.servers import require


def rows_of(location, **options):
    return Source(str(location), **options).scan().table.to_pylist()


def contents(location, **options):
    """Of each image that has no problem: its file, and its mask's."""
    return {
        row["name"]: (read_file(row["image"]), row["mask"] and read_file(row["mask"]))
        for row in rows_of(location, **options)
        if not row["image_problem"]
    }


def written(folder, name, content):
    Folder(folder).write(name, content)
    return f"{folder}/{name}"


@pytest.mark.parametrize("form", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_headers_are_read_as_tarfile_reads_them(tmp_path, form):
    chance = random.Random(form)

    def name(number):
        parts = ("".join(chance.choices("aé .=\\", k=chance.randint(1, 35))) for _ in range(3))
        return "/".join([*parts][: chance.randint(1, 3)]) + str(number)

    sizes = [0, 511, 512, 513, *(chance.randrange(3000) for _ in range(60))]
    data = tarred({name(n): chance.randbytes(size) for n, size in enumerate(sizes)}, form)
    entry = stat_file(url := written(tmp_path, "a.tar", data))
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        expected = [(member.name, member.offset_data, member.size, "plain") for member in tar]
    assert list(files_in(ReadAhead(url, entry), entry.size)) == expected


@pytest.mark.parametrize(
    "options",
    [
        "--format=gnu",
        "--format=pax --sparse-version=0.0",
        "--format=pax --sparse-version=0.1",
        "--format=pax --sparse-version=1.0 --pax-option=comment=global",
    ],
)
def test_long_names_links_and_sparse_files_of_gnu_tar(tmp_path, options):
    names = ["a.jpg", f"{'d' * 120}/é\n{'n' * 130}.jpg", "z.jpg"]
    folder = Path(fill(tmp_path / "set", names))
    (folder / f"{'l' * 120}.jpg").symlink_to("t" * 150)
    with (folder / "holes.bmp").open("wb") as file:
        for stretch in range(30):  # more than two blocks of GNU's own header can list
            file.seek(stretch << 16)
            file.write(b"1")
    packing = [require("tar"), *options.split(), "-S", "--sort=name", "-cf", "a.tar", "-C", "set"]
    subprocess.run([*packing, "."], cwd=tmp_path, check=True)
    with tarfile.open(tmp_path / "a.tar") as tar:
        if not tar.getmember("./holes.bmp").issparse():
            pytest.skip("this file system keeps no holes")
    found = Source(f"{tmp_path}/a.tar").scan()
    assert found.table["name"].to_pylist() == [f"a.tar/{name}" for name in names]
    assert {read_file(url) for url in found.table["image"].to_pylist()} == {PHOTO_FILE}
    assert re.search(r"Sparse.*/holes\.bmp: 1.*Links.*ll\.jpg: 1", str(found.findings.notes()))


def test_neither_a_folders_size_nor_text_in_a_pax_record_misleads(tmp_path):
    folder, member = tarfile.TarInfo("cats"), tarfile.TarInfo("a.jpg")
    folder.type, folder.size = tarfile.DIRTYPE, 4096
    member.size, member.pax_headers = 1, {"comment": "\n14 path=b.jpg"}
    data = folder.tobuf() + member.tobuf() + b"1".ljust(512, b"\0") + tarred({"c.jpg": b"2"})
    assert tarfile.open(fileobj=io.BytesIO(data)).getnames() == ["cats", "a.jpg", "c.jpg"]  # noqa: SIM115
    found = contents(written(tmp_path, "x.tar", data))
    assert found == {"x.tar/a.jpg": (b"1", None), "x.tar/c.jpg": (b"2", None)}


def test_names_with_dots_keep_their_own_masks(tmp_path):
    members = {"a.1.jpg": b"1", "a.1.mask.jpg": b"0", "a.1.mask.png": b"2", "a.2.jpg": b"3"}
    url = written(tmp_path, "x.tar", tarred(members | {"a.3.mask.png": b"4"}))
    assert contents(url) == {"x.tar/a.1.jpg": (b"1", b"2"), "x.tar/a.2.jpg": (b"3", None)}
    assert "a.3.mask.png: 1" in Source(url).scan().findings.notes()[0]


@pytest.mark.parametrize("kind", SHARDS)
def test_a_file_a_folder_a_glob_and_a_range(location, kind):
    for number in range(3):
        written(location, f"set/0{number}.{kind}", SHARDS[kind](range(3 * number, 3 * number + 3)))
    expected = {f"0{n // 3}.{kind}/000{n}.png": files_of(n) for n in range(9)}
    for pattern, count in [("", 9), ("/*.", 9), ("/0?.", 9), ("/{00..01}.", 6), ("/00.", 3)]:
        given = f"{location}/set{pattern}{kind * bool(pattern)}"
        assert contents(given) == dict([*expected.items()][:count])
        assert Source(given).name == ("00" if count == 3 else "set")
    assert len(rows_of(f"{location}/**/0{{0,2}}.{kind}")) == 6
    with pytest.raises(BadInput, match=rf"03\.{kind} does not exist"):
        rows_of(f"{location}/set/{{00..03}}.{kind}")
    with pytest.raises(BadInput, match="No file matches"):
        rows_of(f"{location}/*.{kind}")


def test_loose_pictures_win_over_shards_beside_them(tmp_path):
    written(fill(tmp_path, ["a.jpg"]), "backup.tar", tar_shard([1]))
    assert list(contents(tmp_path)) == ["a.jpg"]


def test_the_tables_of_a_run_or_of_spark_are_no_shards(location):
    for name in ("a", "_temporary/b", "runs/a/scores", "runs/a/.saliency/c"):
        written(location, f"{name}.parquet", parquet_shard([1]))
    assert list(contents(location)) == ["a.parquet/0001.png"]


def test_a_folder_packed_by_tar(tmp_path):
    fill(
        tmp_path / "set", ["a.jpg", "b/a.jpg", "c.v2.jpg", "._a.jpg"], ["a.mask.png", "z.mask.png"]
    )
    (tmp_path / "set/link.jpg").symlink_to("a.jpg")
    subprocess.run([require("tar"), "-cf", "set.tar", "-C", "set", "."], cwd=tmp_path, check=True)
    assert contents(tmp_path / "set.tar") == {
        "set.tar/a.jpg": (PHOTO_FILE, MASK_FILE),
        "set.tar/b/a.jpg": (PHOTO_FILE, None),
        "set.tar/c.v2.jpg": (PHOTO_FILE, None),
    }
    notes = " ".join(Source(f"{tmp_path}/set.tar").scan().findings.notes())
    assert "z.mask.png: 1" in notes
    assert "link.jpg: 1" in notes


def test_fields_and_ids_can_be_named(tmp_path):
    members = {"k.left.jpg": b"1", "k.right.jpg": b"2", "k.seg.png": b"3", "k.json": b'{"n": "07"}'}
    url = written(tmp_path, "a.tar", tarred(members))
    columns = Columns("right.jpg", "seg.png", "n")
    assert contents(url, columns=columns) == {"a.tar/07.jpg": (b"2", b"3")}
    with pytest.raises(BadInput, match=r"fields are json, left\.jpg, right\.jpg, seg\.png"):
        rows_of(url, columns=Columns("jpg"))
    with pytest.raises(BadInput, match="has an id in 'sku'"):
        rows_of(url, columns=Columns(id="sku"))


def test_keys_that_repeat_or_climb_get_safe_names(tmp_path):
    members = [("a.jpg", b"1"), ("a.mask.png", b"2"), ("a.jpg", b"3"), ("../../b.jpg", b"4")]
    found = contents(written(tmp_path, "x.tar", tarred(members)))
    assert set(found.values()) == {(b"1", b"2"), (b"3", None), (b"4", None)}
    assert max(found) == "x.tar/b.jpg"


def test_parquet_columns(tmp_path):
    url = written(tmp_path, "a.parquet", parquet({"jpg": [b"1", None], "alpha": [b"2", b"3"]}))
    assert contents(url) == {"a.parquet/000000": (b"1", None)}
    assert rows_of(url)[1]["image_problem"] == "Its cell in jpg holds no bytes"
    assert contents(url, columns=Columns(mask="alpha")) == {"a.parquet/000000": (b"1", b"2")}
    with pytest.raises(BadInput, match=r"no column 'gt'\. Its columns are 'jpg', 'alpha'"):
        rows_of(url, columns=Columns(mask="gt"))


@pytest.mark.parametrize("kind", [pa.binary(), pa.null(), pa.string()])
def test_cells_with_only_a_path_make_a_catalogue(tmp_path, kind):
    cell = {"bytes": "text" if kind == pa.string() else None, "path": "a.jpg"}
    cells = pa.array([cell], pa.struct({"bytes": kind, "path": pa.string()}))
    url = written(fill(tmp_path, ["a.jpg"]), "a.parquet", parquet({"image": cells}))
    assert contents(url) == {"a.jpg": (PHOTO_FILE, None)}


@pytest.mark.parametrize(
    "cells", [pa.array([None, {"bytes": b"1"}]), pa.array([None, b"1"]).dictionary_encode()]
)
def test_bytes_in_a_later_row_group_or_in_a_dictionary_make_a_shard(tmp_path, cells):
    url = written(tmp_path, "a.parquet", parquet({"image": cells}, row_group_size=1))
    assert contents(url) == {"a.parquet/000001": (b"1", None)}


def test_the_checksums_of_parquet_pages_are_verified(tmp_path):
    options = {"row_group_size": 1, "compression": "none", "write_page_checksum": True}
    data = parquet({"image": [b"first", b"second"]}, **options).replace(b"first", b"worst", 1)
    assert contents(written(tmp_path, "a.parquet", data)) == {"a.parquet/000001": (b"second", None)}


@pytest.mark.parametrize("damage", ["header", "hole", "cut in a file", "cut between files"])
def test_a_damaged_tar_costs_only_what_cannot_be_read(tmp_path, damage):
    data = bytearray(tar_shard(range(5)))
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        start, stop = (tar.getmember(f"000{number}.png").offset for number in (2, 3))
    if damage == "header":
        data[start + 2] ^= 1
    elif damage == "hole":
        data[start:stop] = bytes(stop - start)
    else:
        del data[start + 600 * (damage == "cut in a file") :]
    url = written(tmp_path, "a.tar", data)
    left = [0, 1] if "cut" in damage else [0, 1, 3, 4]
    assert contents(url) == {f"a.tar/000{number}.png": files_of(number) for number in left}
    [problem] = filter(None, (row["image_problem"] for row in rows_of(url)))
    assert ("cut off in 0002.png" if "a file" in damage else f"at byte {start}") in problem


def test_damaged_parquet_costs_its_row_group_or_its_file(tmp_path):
    data = bytearray(parquet_shard(range(6)))
    start = pq.read_metadata(io.BytesIO(data)).row_group(1).column(0).dictionary_page_offset
    data[start : start + 12] = b"\xff" * 12
    written(tmp_path, "a.parquet", parquet_shard([9])[:-20])
    written(tmp_path, "b.parquet", data)
    assert contents(tmp_path) == {f"b.parquet/000{n}.png": files_of(n) for n in (0, 1, 4, 5)}
    failed = [row["name"] for row in rows_of(tmp_path) if row["image_problem"]]
    assert failed == ["a.parquet/rows", "b.parquet/000002", "b.parquet/000003"]


@pytest.mark.parametrize(
    ("name", "message"), [("a.tar.gz", "decompress it first"), ("a.tar", "damaged at byte 0")]
)
def test_what_is_no_shard_is_named(tmp_path, name, message):
    with pytest.raises(BadInput, match=message):
        rows_of(written(tmp_path, name, b"\x1f\x8b" * 600))


@pytest.mark.parametrize("kind", SHARDS)
def test_a_replaced_shard_never_gives_other_pictures(location, kind):
    url = written(location, f"a.{kind}", SHARDS[kind](range(6)))
    first, *_, last = (row["image"] for row in rows_of(url))
    assert read_file(last) == files_of(5)[0]
    written(location, f"a.{kind}", SHARDS[kind]([7]))
    for member in (first, last):
        with pytest.raises(BadInput, match="has changed since the run listed it"):
            read_file(member)
    assert read_from_shards([first, last]) == {}


def test_an_index_serves_until_it_or_its_shard_changes(tmp_path):
    url, kept, saved = written(tmp_path, "a.tar", tar_shard([1])), Folder(tmp_path / "kept"), []

    def names():
        indexes = Indexes(kept, lambda name, index: (saved.append(name), kept.write(name, index)))
        return list(contents(url, indexes=indexes))

    assert (names(), names(), len(saved)) == (["a.tar/0001.png"], ["a.tar/0001.png"], 1)
    kept.write(saved[0], kept.read(saved[0])[:-5])
    assert (names(), len(saved)) == (["a.tar/0001.png"], 2)
    written(tmp_path, "a.tar", tar_shard([2]))
    assert (names(), len(list(kept.list()))) == (["a.tar/0002.png"], 1)


@pytest.mark.parametrize("kind", SHARDS)
def test_pieces_add_up_to_the_whole(tmp_path, kind):
    for number in range(4):
        written(tmp_path, f"set/{number}.{kind}", SHARDS[kind](range(5 * number, 5 * number + 5)))
    source = Source(f"{tmp_path}/set", columns=Columns(id="sku"))
    pieces = split(source, Folder(tmp_path / "spill"), lambda _, all: [c() for c in all], 6, 3)
    rows = [row for piece in pieces for row in piece.scan().table.to_pylist()]
    assert sorted(rows, key=lambda row: row["name"]) == source.scan().table.to_pylist()


@pytest.mark.parametrize("kind", SHARDS)
def test_a_large_shard_is_never_held(tmp_path, kind):
    files = {f"{number}.jpg": random.Random(number).randbytes(100_000) for number in range(400)}
    options = {"use_dictionary": False, "write_batch_size": 8}
    data = tarred(files) if kind == "tar" else parquet({"image": [*files.values()]}, **options)
    url = written(tmp_path, f"a.{kind}", data)
    tracemalloc.start()
    try:
        assert len(rows_of(url)) == len(files)
        assert tracemalloc.get_traced_memory()[1] < len(data) / 3
    finally:
        tracemalloc.stop()
