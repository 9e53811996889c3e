"""Exports as shards and as an array, read by the libraries that users read them with."""

import io
import json
import random
from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import pandas
import pytest
import webdataset
import xarray
from PIL import Image

from flows.cli.app import exit_status
from flows.commands.export import export_run
from flows.engine import scanning
from flows.engine.workers import Threads
from storage.errors import BadInput
from storage.folder import Folder
from storage.outputs.shard_folder import ShardFolder
from tests.jobs import run_directly, write_dataset
from tests.packing import SHARDS, files_of, tarred
from tests.pipeline.test_kept_files import contents, retouch, samples_in

MAPS = "out/exports/maps/ft"


@pytest.fixture(autouse=True)
def small(tmp_path, monkeypatch):
    """Several partitions, batches and shards, even of a few images."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scanning, "MOST_IMAGES", 6)
    monkeypatch.setattr("storage.outputs.shard_folder.MOST_SAMPLES", 3)
    monkeypatch.setattr("flows.commands.export.workers_here", lambda *_, **__: Threads(2))


def run(images="data", **settings):
    return run_directly(images, methods="ft", out="out", save_maps=True, **settings)


def export(options):
    assert exit_status(["export", "out", *options.split()]) == 0


def saved_maps():
    return sorted((name[:-4], data) for name, data in contents("out/maps/ft/1").items())


def test_shards_are_numbered_without_gaps_as_images_come_change_and_go():
    chance, data = random.Random(1), Folder("data")
    images = {number: number for number in range(14)}
    for turn in range(1, 4):
        data.delete([entry.name for entry in data.list()])
        for number, content in images.items():
            data.write(f"{number}.png", files_of(content)[0])
        run(prune=True)
        export("--format webdataset")
        names = sorted(contents(MAPS))
        assert names == [f"shard-{number:06d}.tar" for number in range(len(names))]
        assert samples_in(MAPS) == saved_maps()
        images = {n: images[n] for n in chance.sample(sorted(images), len(images) // 2)}
        images |= {min(images): 50 + turn, 20 + turn: 20 + turn}
    assert not Path("out/exports/maps/.saliency/pieces").exists()


def test_shards_match_those_of_the_input_in_name_key_and_order():
    keys = {"00000": ["z", "a", "cats/m"], "00007": ["a", "0"]}

    def pack(shard):
        members = {f"{key}.png": files_of(int(shard) + n)[0] for n, key in enumerate(keys[shard])}
        Folder("data").write(f"{shard}.tar", tarred(members))

    def check():
        run()
        export("--format webdataset")
        assert sorted(contents(MAPS)) == [f"{shard}.tar" for shard in keys]
        for shard, expected in keys.items():
            samples = list(webdataset.WebDataset(f"{MAPS}/{shard}.tar", shardshuffle=False))
            assert [sample["__key__"] for sample in samples] == expected
            assert [json.loads(sample["json"])["id"] for sample in samples] == expected
        assert samples_in(MAPS) == saved_maps()

    list(map(pack, keys))
    check()
    untouched = Path(f"{MAPS}/00000.tar").stat()
    keys["00007"].append("new")
    pack("00007")
    check()
    assert Path(f"{MAPS}/00000.tar").stat().st_mtime_ns == untouched.st_mtime_ns

    mine = retouch(f"{MAPS}/00007.tar")
    keys["00007"].append("newer")
    pack("00007")
    run()
    export("--format webdataset")
    assert Path(f"{MAPS}/00007.tar").read_bytes() == mine


@pytest.mark.parametrize("step", ["_renew", "_delete"])
def test_an_export_that_is_killed_while_packing_is_completed_by_the_next(step, monkeypatch):
    write_dataset("data", 5, masks=False, shape=(12, 16))
    run()
    export("--format webdataset")
    for number in range(3):
        Folder("data").write(f"images/000{number}.png", files_of(50 + number)[0])
    run()
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(ShardFolder, step, lambda *_: 1 / 0)
        export_run("out", ["maps"], layout="webdataset")
    assert set(samples_in(MAPS)) > set(saved_maps())
    export("--format webdataset")
    assert samples_in(MAPS) == saved_maps()
    assert sorted(contents(MAPS)) == ["shard-000000.tar", "shard-000001.tar"]


def test_parquet_opens_in_duckdb_and_datasets_and_as_a_source(tmp_path):
    import datasets

    for shard in range(2):
        content = SHARDS["parquet"](range(4 * shard, 4 * shard + 4))
        Folder("data").write(f"train-{shard}.parquet", content)
    run(id_column="sku", light="0.5,1")
    export("--format parquet")
    assert sorted(contents(MAPS)) == ["train-0.parquet", "train-1.parquet"]
    joined = duckdb.sql(
        f"""select id, light, picture.path, picture.bytes from '{MAPS}/*.parquet'
        join 'out/scores.parquet' using (dataset, image, id, light, light_kind) order by all"""
    ).fetchall()
    assert [row[:2] for row in joined] == [(f"0{n}", light) for n in range(8) for light in (0.5, 1)]
    for _, light, path, content in joined:
        assert content == Path(f"out/maps/ft/{light:g}/{path}").read_bytes()

    files = sorted(map(str, Path(MAPS).iterdir()))
    first = datasets.Dataset.from_parquet(files, cache_dir=str(tmp_path / "cache"))[0]
    assert first["id"] == "00"
    np.testing.assert_equal(
        np.array(first["picture"]), np.array(Image.open(io.BytesIO(joined[0][3])))
    )
    assert run_directly(f"{MAPS}/*.parquet", methods="centre", out="again").details["images"] == 16


def test_zarr_opens_lazily_in_xarray(monkeypatch):
    monkeypatch.setattr("storage.outputs.arrays.CHUNK_BYTES", 4 * 12 * 16)
    monkeypatch.setattr("storage.outputs.arrays.HELD_BYTES", 0)
    Folder(write_dataset("data", 9, shape=(12, 16))).write("images/bad.png", b"no picture")
    result = run(light="0.5,1")
    assert exit_status(["export", "out", "--format", "zarr", "--size", "16x12"]) == 3
    maps = xarray.open_zarr("out/exports/zarr/ft.zarr").maps
    assert maps.sizes == {"image": 10, "light": 2, "height": 12, "width": 16}
    assert maps.data.chunksize == (4, 1, 12, 16)
    assert maps.image.values.tolist() == pandas.read_parquet("out/images.parquet").image.tolist()
    assert maps.image[~maps.valid.all("light").compute()].values.tolist() == ["bad.png"]
    for image, light in result.scores[["image", "light"]].values:
        saved = np.array(Image.open(f"out/maps/ft/{light:g}/{image}"))
        np.testing.assert_equal(maps.sel(image=image, light=light).values, saved)

    export_run("out", ["maps"], layout="zarr", light="1", style={"size": "8x6"})
    halved = xarray.open_zarr("out/exports/zarr/ft.zarr").maps.sel(image="0003.png", light=1)
    expected = maps_of("0003.png").reshape(6, 2, 8, 2).mean(axis=(1, 3))
    np.testing.assert_allclose(halved, expected, atol=0.5)
    retouch("out/exports/zarr/ft.zarr/maps/c/0/0/0/0")
    with pytest.raises(BadInput, match="was changed since"):
        export_run("out", ["maps"], layout="zarr")


def maps_of(image):
    return np.array(Image.open(f"out/maps/ft/1/{image}"))


def test_each_piece_is_read_once_however_its_images_lie_among_the_others(monkeypatch):
    monkeypatch.setattr(scanning, "MOST_IMAGES", 100)
    write_dataset("data", 40, masks=False)
    run()
    reads, read = Counter(), Folder.read
    monkeypatch.setattr(Folder, "read", lambda at, name: reads.update([name]) or read(at, name))
    export("--format webdataset")
    pieces = [n for name, n in reads.items() if "pieces/" in name and not name.endswith(".npz")]
    assert len(pieces) > 2 and set(pieces) == {1}
