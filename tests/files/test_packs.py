"""Packs, the index and the store's format."""

import io
import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import xxhash
import zarr
from obstore.store import from_url
from zarr.codecs import ZstdCodec

from storage.cache import DamagedPack, Pack, Store, load_index
from storage.cache.compaction import compact_if_scattered, plan_tidying, tidy
from storage.cache.index import SNAPSHOT_AFTER, snapshot_names
from storage.cache.packs import PACK_FILES
from storage.errors import BadInput, StorageFault
from storage.folder import Folder
from tests.jobs import run_directly, write_dataset
from tests.shelves import SHELF, contents, expected, keys, put

DTYPES = ["uint8", "bool", "int16", "uint16", "int64", "float16", "float32", "float64"]


@pytest.fixture
def shelf(location):
    return Store(location).shelf(SHELF)


def random_pack(seed):
    """Keys with zero bytes anywhere, and arrays that may be empty, all zero or strided."""
    random = np.random.default_rng(seed)
    rows, dimensions, dtype = random.integers(1, 9), seed % 4, DTYPES[seed % len(DTYPES)]
    key_bytes = random.integers(0, 2, (2 * rows, 24), np.uint8) * np.uint8(200)
    arrays = [
        np.array(random.random(random.integers(0, 6, dimensions)) * 99 * (seed % 5), dtype).T
        for _ in range(rows)
    ]
    return key_bytes.view("S24")[::2, 0], arrays


def open_with_zarr(url):
    if "://" in url:
        url = zarr.storage.ObjectStore(from_url(url, client_options={"allow_http": True}))
    return zarr.open_group(url, mode="r")


def test_packs_round_trip_and_plain_zarr_reads_them(shelf):
    for seed in range(20):
        given, arrays = random_pack(seed)
        pack_id = shelf.write(Pack.of(given, arrays))
        pack = shelf.read(pack_id)
        assert pack.keys.tobytes() == given.tobytes()
        for row, array in enumerate(arrays):
            np.testing.assert_array_equal(pack[row], array, strict=True)
        group = open_with_zarr((shelf.packs / pack_id).url)
        assert group["keys"][:].tobytes() == given.tobytes()
        assert group["shapes"][:].tolist() == [list(array.shape) for array in arrays]
        flat = np.concatenate(arrays, axis=None)
        np.testing.assert_array_equal(group["values"][:], flat, strict=True)


def test_the_manuals_example_reads_a_map(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run_directly(write_dataset("photos", 9), methods=["ft"], out="runs/photos")
    page = (Path(__file__).parents[2] / "docs/store.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], names)
    np.testing.assert_array_equal(names["saliency"], np.rint(result.map("0007") * 255))


def damages(data, every):
    yield None
    for place in range(0, len(data), every):
        yield data[:place]
        for bit in (1, 1 << 1 + place % 7):
            yield data[:place] + bytes([data[place] ^ bit]) + data[place + 1 :]


def each_damage(folder, name, every):
    whole = folder.read(name)
    for damaged in damages(whole, every):
        folder.delete([name]) if damaged is None else folder.write(name, damaged)
        yield
    folder.write(name, whole)


def test_a_damaged_pack_or_marker_is_a_miss(shelf):
    every = 37 if "://" in shelf.packs.url else 1
    pack_id, _ = put(shelf, [1, 2]), put(shelf, [3, 4])
    for _ in each_damage(shelf.commits, f"{pack_id}.json", every):
        assert load_index(shelf).keys.tolist() == keys([3, 4]).tolist()
    for name in PACK_FILES:
        is_read = name.startswith(("values/c", "shapes/c"))
        for _ in each_damage(shelf.packs / pack_id, name, every if is_read else 199):
            if is_read:
                with pytest.raises(DamagedPack):
                    shelf.read(pack_id)
            else:
                assert shelf.read(pack_id)[1].tolist() == expected([2])[2]


def test_a_damaged_pack_is_dropped_when_met(shelf):
    damaged, whole = put(shelf, [1, 2]), put(shelf, [3])
    shelf.packs.write(f"{damaged}/values/c.0", b"")
    assert contents(shelf) == expected([3])
    assert shelf.committed() == [whole]


def test_a_snapshot_spares_reading_markers_and_never_outvotes_them(s3, s3_proxy):
    shelf = Store(s3).shelf(SHELF)
    pack_ids = [put(shelf, [number]) for number in range(SNAPSHOT_AFTER)]
    load_index(shelf, may_write=False)
    assert not snapshot_names(shelf)
    load_index(shelf)
    shelf.drop(pack_ids[:2])
    put(shelf, [99])
    s3_proxy.requests.clear()
    assert load_index(shelf).keys.tolist() == keys([*range(2, SNAPSHOT_AFTER), 99]).tolist()
    assert len(s3_proxy.requests) == 4  # two listings, the snapshot and the new marker


def test_a_store_that_vanishes_during_a_write_is_called_gone(tmp_path, monkeypatch):
    (store := Store(str(tmp_path / "store"))).create()
    replace = os.replace

    def unmount_first(*paths):
        replace(tmp_path / "store", tmp_path / "unmounted")
        replace(*paths)

    monkeypatch.setattr(os, "replace", unmount_first)
    with pytest.raises(StorageFault, match="is gone"):
        store.write(SHELF, Pack.of(keys([1]), [np.zeros(1)]))


def test_a_shelf_opens_where_no_snapshot_can_be_written(tmp_path):
    shelf = Store(str(tmp_path)).shelf(SHELF)
    for number in range(SNAPSHOT_AFTER):
        put(shelf, [number])
    (tmp_path / "index").touch()  # in the way of the snapshots, since root ignores permissions
    assert load_index(shelf).keys.tolist() == keys(range(SNAPSHOT_AFTER)).tolist()


def test_a_damaged_snapshot_is_passed_over(shelf):
    for number in range(SNAPSHOT_AFTER):
        put(shelf, [number])
    whole = load_index(shelf)
    (name,) = snapshot_names(shelf)
    for _ in each_damage(shelf.snapshots, name, 999 if "://" in shelf.packs.url else 29):
        index = load_index(shelf, may_write=False)
        assert (index.pack_ids, index.keys.tolist()) == (whole.pack_ids, whole.keys.tolist())


@pytest.mark.parametrize("seed", range(3))
def test_tidying_keeps_each_needed_row_once(shelf, seed):
    random = np.random.default_rng(seed)
    for _ in range(8):
        put(shelf, random.choice(40, random.integers(1, 9), replace=False).tolist())
    wanted = [number for number in contents(shelf) if number % 3]
    index = load_index(shelf)
    tidy(shelf, plan_tidying(index, np.isin(index.keys, keys(wanted))))
    assert contents(shelf) == expected(wanted)
    assert load_index(shelf).rows.tolist() == [len(wanted)]
    assert len(list(shelf.packs.list())) == len(PACK_FILES)


def test_a_tidier_spares_the_copy_that_another_has_just_made(shelf):
    originals = [put(shelf, [1]), put(shelf, [2])]
    put(shelf, [1, 2])
    tidying = plan_tidying(load_index(shelf))
    shelf.drop(originals)
    tidy(shelf, tidying)
    assert contents(shelf) == expected([1, 2])


def test_only_a_scattered_shelf_is_compacted(shelf):
    for number, packs_after in enumerate([1, 2, 3, 1]):
        put(shelf, [number])
        compact_if_scattered(load_index(shelf), most_small_packs=3)
        assert len(shelf.committed()) == packs_after
    assert contents(shelf) == expected(range(4))


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 2}', "has format 2, and this release reads format 1")]
    + [(text, "is damaged") for text in ("", '{"form', "[]", '{"format": null}', '{"gormat": 1}')],
)
def test_an_unreadable_format_is_refused_by_name(location, text, message):
    Folder(location).write("saliency-store.json", text.encode())
    with pytest.raises(BadInput, match=message):
        Store(location).create()


def test_format_one_opens_as_the_manual_spells_it(location, tmp_path):
    """Written by the zarr library and by hand. A change that fails this needs a new format."""
    root, listed, unlisted = Folder(location), "0" * 27 + "1", "0" * 27 + "2"
    root.write("saliency-store.json", b'{"format": 1}')
    for pack_id, number in ((listed, 5), (unlisted, 6)):
        key = number.to_bytes(16, "little")
        group = zarr.create_group(tmp_path / pack_id)
        for name, data in {
            "keys": np.frombuffer(key, np.uint8)[None],
            "shapes": np.array([[2, 1]], np.int64),
            "values": np.array([number, 300], np.int16),
        }.items():
            group.create_array(
                name,
                data=data,
                compressors=ZstdCodec(level=1, checksum=True),
                chunk_key_encoding={"name": "default", "separator": "."},
            )
        written = Folder(tmp_path / pack_id)
        for entry in written.list():
            root.write(f"packs/{SHELF}/{pack_id}/{entry.name}", written.read(entry.name))
        checksum = xxhash.xxh3_128_hexdigest(
            written.read("shapes/c.0.0") + written.read("values/c.0")
        )
        start = (
            f'{{"rows": 1, "dtype": "int16", "nbytes": 4, "checksum": "{checksum}", '
            f'"keys": "{key.hex()}", "seal": "'
        )
        marker = start + xxhash.xxh3_128_hexdigest(start.encode()) + '"}'
        assert json.loads(marker)
        root.write(f"commits/{SHELF}/{pack_id}.json", marker.encode())
    file = io.BytesIO()
    np.savez(file, ["packs", "rows", "nbytes", "keys"], [listed], [1], [4], keys([5]))
    seal = xxhash.xxh3_128_hexdigest(file.getvalue()).encode()
    root.write(f"index/{SHELF}/{unlisted}.npz", file.getvalue() + seal)

    store = Store(location)
    store.require()
    assert contents(store.shelf(SHELF)) == {5: [[5], [300]], 6: [[6], [300]]}
    root.write(f"commits/{SHELF}/{listed}.json", b"only the snapshot has its keys now")
    assert load_index(store.shelf(SHELF)).pack_ids == [listed, unlisted]
