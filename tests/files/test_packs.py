"""Packs, the index and the store's format."""

import hashlib
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xxhash
import zarr
from obstore.store import from_url
from zarr.codecs import ZstdCodec

from flows.graph.sources import IMAGE_FILE, attributes_of
from saliency_tasks.stage import Stage
from storage.cache import DamagedPack, Pack, Store, load_index, save_index
from storage.cache.compaction import compact_if_scattered, plan_tidying, tidy
from storage.cache.index import SAVE_AFTER
from storage.cache.packs import PACK_FILES, new_id
from storage.cache.store import shelf_names, shelf_parts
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


def test_each_shelfs_attributes_hash_to_its_recipe(tmp_path):
    def recipe(said, upstream):
        inputs = [recipe(upstream[name], upstream) for name in said["inputs"]]
        parts = [said["stage"], said["version"], said["params"], said["fingerprint"], inputs]
        return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]

    data = write_dataset(tmp_path / "photos", 2)
    run_directly(data, methods=["ft"], crop="1:1", out=tmp_path / "run", report=True)
    shelves = dict(zarr.open_group(tmp_path / "run/store", mode="r")["packs"].groups())
    assert sorted(shelves) == shelf_names(Store(str(tmp_path / "run/store")))
    found = {}
    for name, shelf in shelves.items():
        if not name.startswith("identify-"):
            said = found[shelf.attrs["stage"]] = shelf.attrs
            assert name == f"{said['stage']}-{recipe(said, said['upstream'])}"
    assert found["boxes"]["params"] == {"ratios": ["1:1"]}
    assert found["evaluate"]["key_parts"] == ["image", "mask", "light"]


def test_a_shelfs_attributes_hold_no_credential():
    params = {"api_key": "HUSH", "url": "https://me:HUSH2@example.org/a", "size": 3}
    asking = Stage("ask", print, (IMAGE_FILE,), params, fingerprint="HUSH https://a.org/b?sig=SHH")
    said = attributes_of(Stage("after", print, (asking,)))["upstream"][asking.recipe]
    assert said["params"] == {"api_key": "***", "url": "***", "size": 3}
    assert said["fingerprint"] == "*** https://a.org/b"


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
    for _ in each_damage(shelf.root, shelf.marker_file(pack_id), every):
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


def test_an_index_file_spares_reading_markers_and_never_outvotes_them(s3, s3_proxy):
    shelf = Store(s3).shelf(SHELF)
    pack_ids = [put(shelf, [number]) for number in range(SAVE_AFTER)]
    load_index(shelf, may_write=False)
    assert not list(shelf.root.list("index"))
    load_index(shelf)
    shelf.drop(pack_ids[:2])
    put(shelf, [99])
    s3_proxy.requests.clear()
    assert load_index(shelf).keys.tolist() == keys([*range(2, SAVE_AFTER), 99]).tolist()
    assert len(s3_proxy.requests) == 3  # a listing, the index file and the new marker


def test_a_store_that_vanishes_during_a_write_is_called_gone(tmp_path, monkeypatch):
    (store := Store(str(tmp_path / "store"))).create()
    replace = os.replace

    def unmount_first(*paths):
        replace(tmp_path / "store", tmp_path / "unmounted")
        replace(*paths)

    monkeypatch.setattr(os, "replace", unmount_first)
    with pytest.raises(StorageFault, match="is gone"):
        store.write(SHELF, Pack.of(keys([1]), [np.zeros(1)]))


def test_a_shelf_opens_where_no_index_file_can_be_written(tmp_path):
    shelf = Store(str(tmp_path)).shelf(SHELF)
    for number in range(SAVE_AFTER):
        put(shelf, [number])
    (tmp_path / "index").touch()  # in the way of the index files, since root ignores permissions
    assert load_index(shelf).keys.tolist() == keys(range(SAVE_AFTER)).tolist()


def test_a_damaged_index_file_is_passed_over_and_written_again(shelf):
    pack_ids = [put(shelf, [1, 2]), put(shelf, [3])]
    save_index(shelf)
    name = shelf.index_file()
    whole = shelf.root.read(name)
    for _ in each_damage(shelf.root, name, 499 if "://" in shelf.packs.url else 7):
        index = load_index(shelf, may_write=False)
        assert (index.pack_ids, index.keys.tolist()) == (pack_ids, keys([1, 2, 3]).tolist())
    shelf.root.write(name, whole[:-1])
    save_index(shelf)
    assert shelf.root.read(name) == whole


def test_each_part_is_read_alone(shelf):
    parts = ["21", "", "2", "22"]
    pack_ids = [put(shelf, [number], part) for number, part in enumerate(parts)]
    for number, part in enumerate(parts):
        assert shelf.committed(part) == [pack_ids[number]]
        assert contents(shelf, [part]) == expected([number])
    assert load_index(shelf, sorted(parts)).pack_ids == pack_ids
    shelf.drop(pack_ids[:2])
    assert contents(shelf, [*parts, "3"]) == expected([2, 3])


def test_later_packs_are_left_out_unread(s3, s3_proxy):
    shelf = Store(s3).shelf(SHELF)
    first, until = put(shelf, [1], "3"), new_id()
    put(shelf, [2], "3")
    s3_proxy.requests.clear()
    assert load_index(shelf, ["3"], until=until).pack_ids == [first]
    assert len(s3_proxy.requests) == 3  # a listing, the index file and the first marker
    save_index(shelf, "3")
    assert load_index(shelf, ["3"], until=first).pack_ids == [first]


def test_a_store_knows_the_depths_of_its_runs(location):
    assert Store(location).depths() == {0}
    for depth in (3, 0, 1, 3):
        Store(location).create(depth)
    assert Store(location).depths() == {0, 1, 3}


def test_describing_shelves_again_only_reads(s3, s3_proxy):
    Store(s3).describe({SHELF: {"version": 1}})
    s3_proxy.requests.clear()
    Store(s3).describe({SHELF: {"version": 1}})
    assert [method for method, _ in s3_proxy.requests] == ["GET"]


@pytest.mark.filterwarnings("error")
def test_zarr_walks_the_packs_and_pandas_reads_their_index(tmp_path):
    (store := Store(str(tmp_path))).create(1)
    store.describe({SHELF: {"stage": "stage", "params": {"size": 3}}})
    shelf = store.shelf(SHELF)
    dropped, one, two = put(shelf, [9]), put(shelf, [0, 1]), put(shelf, [2], "3")
    save_index(shelf)
    shelf.drop([dropped])
    for part in ("", "2", "3"):
        save_index(shelf, part)
    packs = zarr.open_group(tmp_path, mode="r")["packs"]
    assert packs[SHELF].attrs.asdict() == {"stage": "stage", "params": {"size": 3}}
    assert {name for name, _ in packs.members(1)} == {SHELF, f"{SHELF}/{one}", f"{SHELF}/{two}"}
    index = pd.read_parquet(tmp_path / "index" / SHELF)
    assert b"".join(index.key) == keys([0, 1, 2]).tobytes()
    assert (index.pack.tolist(), index.row.tolist()) == ([one, one, two], [0, 1, 0])


def test_the_index_does_not_import_pandas(tmp_path):
    put(Store(str(tmp_path)).shelf(SHELF), [1])
    code = (
        "import sys; from storage.cache import *; "
        f"save_index(shelf := Store({str(tmp_path)!r}).shelf({SHELF!r})); "
        "index = load_index(shelf); index.locate(index.keys); print('pandas' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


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


@pytest.mark.parametrize("part", ["", "30"])
def test_only_a_scattered_part_is_compacted(shelf, part):
    other = put(shelf, [9], "3")
    for number, packs_after in enumerate([1, 2, 3, 1]):
        put(shelf, [number], part)
        compact_if_scattered(shelf, part, most_small_packs=3)
        assert len(shelf.committed(part)) == packs_after
    assert contents(shelf, [part]) == expected(range(4))
    assert shelf.committed("3") == [other]


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"format": 3}', "has format 3, and this release reads format 2")]
    + [(text, "is damaged") for text in ("", '{"form', "[]", '{"format": null}', '{"gormat": 1}')],
)
def test_an_unreadable_format_is_refused_by_name(location, text, message):
    Folder(location).write("saliency-store.json", text.encode())
    with pytest.raises(BadInput, match=message):
        Store(location).create()


def write_format_one(location, tmp_path):
    """With the zarr library and by hand. A change that cannot read this needs a new format."""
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


def test_format_one_opens_unchanged(location, tmp_path):
    write_format_one(location, tmp_path)
    before = set(Folder(location).list())
    (store := Store(location)).require()
    assert contents(store.shelf(SHELF)) == {5: [[5], [300]], 6: [[6], [300]]}
    assert set(Folder(location).list()) == before


def test_an_upgrade_that_is_killed_at_any_step_loses_nothing_and_is_finished(tmp_path, monkeypatch):
    write_format_one(root := tmp_path / "store", tmp_path)
    killed = []

    def copy_first(change):
        """A copy of the store as it is just before a change is what `kill -9` would leave."""

        def changed(*paths):
            killed.append(shutil.copytree(root, tmp_path / f"killed-{len(killed)}"))
            change(*paths)

        return changed

    def files(store):
        names = (entry.name for entry in store.root.list())
        return {name: store.root.read(name) for name in names if not name.endswith(".partial")}

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copy_first(getattr(os, name)))
        (upgraded := Store(str(root))).create()
    assert len(killed) == 6  # three groups, the new index, the old one and the format
    assert json.loads(upgraded.root.read("saliency-store.json")) == {"format": 2}
    for store in (Store(str(folder)) for folder in killed):
        assert contents(store.shelf(SHELF)) == {5: [[5], [300]], 6: [[6], [300]]}
        store.create()
        assert files(store) == files(upgraded)


def test_a_released_store_opens_with_zarr_and_pandas_once_it_is_upgraded(tmp_path):
    shutil.unpack_archive(Path(__file__).parents[1] / "released/0.1.0.tar.xz", tmp_path)
    store = Store(str(root := tmp_path / "run/store"))
    before = set(store.root.list("packs")) | set(store.root.list("commits"))
    store.create()
    assert before < set(store.root.list())
    packs = zarr.open_group(root, mode="r")["packs"]
    assert sorted(packs.group_keys()) == shelf_names(store) != []
    for name, part in shelf_parts(store):
        index = pd.read_parquet(root / "index" / name)
        assert sorted(set(index.pack)) == store.shelf(name).committed(part)
        last = index.iloc[-1]
        assert packs[name][last.pack]["keys"][last.row].tobytes() == last.key
