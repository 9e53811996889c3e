"""Jobs on shards, catalogues and tables."""

import gzip
import json
from pathlib import Path

import dask.dataframe
import distributed
import pandas
import pyarrow as pa
import pytest
import webdataset
from pandas.testing import assert_frame_equal

from flows import open_run
from flows.commands.export import export_run
from flows.commands.job_run import JobRun
from flows.commands.plan import describe_plan
from flows.engine import scanning
from flows.settings import make_job
from storage.folder import Folder
from tests.files.sites import site
from tests.jobs import run_directly, write_dataset
from tests.packing import SHARDS, files_of, parquet, tarred
from tests.pipeline.test_kept_files import contents

COUNT = 8


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("data", COUNT, shape=(12, 16))
    Path("shards").mkdir()


@pytest.fixture
def partitions(monkeypatch):
    """Workers stream the shards, and partitions are small."""
    monkeypatch.setattr(scanning, "MOST_IMAGES", 4)
    monkeypatch.setattr("storage.datasets.sources._MOST_STREAMED", 0)


def by_webdataset():
    with webdataset.ShardWriter("shards/%06d.tar", maxcount=3, verbose=0) as writer:
        for number in range(COUNT):
            image, mask = files_of(number)
            writer.write({"__key__": f"{number:04d}", "png": image, "mask.png": mask, "cls": 1})


def by_datasets():
    import datasets

    images, masks = zip(*map(files_of, range(COUNT)), strict=True)
    features = datasets.Features(image=datasets.Image(), annotation=datasets.Image())
    whole = datasets.Dataset.from_dict({"image": images, "annotation": masks}, features)
    for number in range(2):
        whole.shard(2, number).to_parquet(f"shards/train-0000{number}-of-00002.parquet")


def as_img2dataset():
    """Beside each tar file lie a table of all links, failed ones too, and counts."""
    for shard in range(2):
        members = {}
        for number in range(4):
            key, (image, mask) = f"{shard:05d}{number:04d}", files_of(4 * shard + number)
            members |= {f"{key}.jpg": image, f"{key}.json": b"{}", f"{key}.txt": b"A caption"}
            members[f"{key}.mask.png"] = mask
        folder = Folder("shards")
        folder.write(f"{shard:05d}.tar", tarred(members))
        folder.write(f"{shard:05d}.parquet", parquet({"url": ["gone.jpg"], "status": ["failed"]}))
        folder.write(f"{shard:05d}_stats.json", b"{}")


def metrics(result):
    table = result.scores.sort_values("image", ignore_index=True)
    return table.drop(columns=["dataset", "image", "id"], errors="ignore")


@pytest.mark.parametrize("pack", [by_webdataset, by_datasets, as_img2dataset])
def test_shards_give_the_scores_of_a_folder_and_share_its_results(pack):
    pack()
    folder = run_directly("data", methods="ft", out="a")
    shards = run_directly("shards", methods="ft", out="b")
    assert len(shards.scores) == shards.details["computed"]["ft"] == COUNT
    assert_frame_equal(metrics(shards), metrics(folder), check_exact=True)
    shared = run_directly("shards", methods="ft", out="c", store="a/store")
    assert shared.details["computed"] == {}


@pytest.mark.parametrize("kind", SHARDS)
def test_a_bucket_is_asked_for_stretches_and_only_for_new_shards(s3, s3_proxy, partitions, kind):
    def requests(**settings):
        s3_proxy.requests.clear()
        result = run_directly(s3, out="out", threads=1, **{"methods": "ft"} | settings)
        return result, [path.rpartition("/")[2] for _, path in s3_proxy.requests if kind in path]

    for shard in range(2):
        Folder(s3).write(f"{shard}.{kind}", SHARDS[kind](range(30 * shard, 30 * shard + 30)))
    first, asked = requests()
    assert first.details["partitions"] > 1
    assert len(first.scores) == 60 > 3 * len(asked)
    Folder(s3).write(f"2.{kind}", SHARDS[kind]([60]))
    again, asked = requests()
    assert set(asked) == {f"2.{kind}"}
    assert (len(again.scores), again.details["files_identified"]) == (61, 2)
    other, asked = requests(methods="centre")
    assert len(other.scores) == 61 > 3 * len(asked)


@pytest.mark.parametrize("kind", SHARDS)
def test_signed_links_to_shards_serve_exports_and_leave_no_secret(kind):
    def answer(request):
        shard = SHARDS[kind]([int(request.path[1])])
        return 200 if request.path.endswith("?sig=hush") else 403, {"ETag": '"1"'}, shard

    with site(answer) as server:
        methods = ["ft", "maps:data/masks"]
        result = run_directly(f"{server.url}/{{0..1}}.{kind}?sig=hush", methods=methods, out="out")
        assert result.summary.set_index("method").mae["masks"] == 0
        assert export_run("out", ["relit"])[1] == 0
    assert sorted(contents("out/exports/relit/1")) == [f"{n}.{kind}/000{n}.png" for n in (0, 1)]
    files = {path: path.read_bytes() for path in Path("out").rglob("*") if path.is_file()}
    texts = [
        gzip.decompress(data) if path.suffix == ".gz" else data for path, data in files.items()
    ]
    assert b"hush" not in b"".join(texts) + str(result.table("images.parquet").to_pylist()).encode()


def test_a_large_shard_spreads_over_partitions(partitions, monkeypatch):
    monkeypatch.setattr("storage.parts.SHARD_SAMPLES", 3)
    Folder("shards").write("a.tar", SHARDS["tar"](range(COUNT)))
    job = {"methods": "ft", "out": "out", "save_maps": True, "id_column": "sku"}
    assert describe_plan(make_job("shards", **job))["computed"]["ft"] == COUNT
    assert not Path("out").exists()
    run_directly("shards", **job)
    assert {*contents("out/maps/ft/1")} >= {"a.tar/02.png", "a.tar+1/03.png", "a.tar+2/07.png"}
    assert run_directly("shards", **job).details["computed"] == {}
    expected = run_directly("data", methods="ft", out="a").map("0007")
    assert (open_run("out").map("a.tar+2/07") == expected).all()


def test_a_limit_leaves_later_shards_unread_and_damage_is_reported():
    Folder("shards").write("0.tar", SHARDS["tar"](range(3)))
    Folder("shards").write("1.tar", SHARDS["tar"](range(3, 6))[:4000])
    cut = run_directly("shards", methods="ft", out="out", limit=2)
    assert (cut.summary.subset[0], len(contents("out/store/shards"))) == ("first 2", 1)
    whole = run_directly("shards", methods="ft", out="out", report=True)
    assert (len(whole.scores), whole.failures.path.tolist()) == (
        4,
        [str(Path.cwd() / "shards/1.tar")],
    )


def test_ids_reach_every_table_and_name_the_files(request, location):
    if not location.startswith("s3"):
        request.getfixturevalue("partitions")
    ids = ["007", "7", "../../up", "<b>&'x", "aB", "Ab", "v1.2", "gone"]
    rows = [{"sku": each, "image": f"data/images/000{n}.png"} for n, each in enumerate(ids)]
    rows = [row | {"mask": row["image"].replace("images", "masks")} for row in rows]
    Path("set.jsonl").write_text("\n".join(map(json.dumps, rows)))
    Path(rows[-1]["image"]).unlink()
    job = {"methods": "ft", "boxes": True, "id_column": "sku", "out": location, "store": "store"}
    result = run_directly("set.jsonl", **job)
    assert sorted(result.scores.id) == sorted(result.boxes.id) == sorted(ids[:-1])
    assert result.failures.id.tolist() == ["gone"]
    assert sorted(result.table("images.parquet")["id"].to_pylist()) == sorted(ids)
    export_run(location, ["masks"])
    names = set(contents(f"{location}/exports/masks/ft/1"))
    assert names > {"007.png", "7.png", "%2E.%2F..%2Fup.png", "%3Cb%3E%26%27x.png", "v1.2.png"}
    assert len({name.casefold() for name in names}) == 7


def frame():
    paths = {
        side[:-1]: [f"data/{side}/000{n}.png" for n in range(3)] for side in ("images", "masks")
    }
    return pandas.DataFrame({**paths, "sku": ["007", "#8", "9"]})


TABLES = {
    "pandas": frame,
    "indexed": lambda: frame().set_index("sku"),
    "arrow": lambda: pa.table(frame()),
    "dask": lambda: dask.dataframe.from_pandas(frame(), npartitions=2),
}


@pytest.mark.parametrize("kind", TABLES)
def test_a_table_in_memory(kind, monkeypatch):
    monkeypatch.setattr("storage.datasets.tables.PART_ROWS", 2)
    result = run_directly(TABLES[kind](), methods="ft", id_column="sku")
    expected = run_directly("data", methods="ft", limit=3).scores.mae
    assert result.scores.set_index("id").mae[frame().sku].tolist() == expected.tolist()
    assert run_directly(f"{result.out.url}/job.toml").details["computed"] == {}
    assert run_directly(frame()[:1], methods="ft").details["images"] == 1


def test_a_list_of_paths_is_one_data_set_and_keeps_no_secret():
    paths = sorted(Path("data/images").iterdir())
    result = run_directly(paths, methods="ft", masks="data/masks")
    assert (len(result.summary), len(result.scores)) == (1, COUNT)
    make_job(["http://127.0.0.1:1/a.jpg?sig=hidden"], out="out")
    assert b"hidden" not in Path("out/.saliency/table/part-00000.csv").read_bytes()
    with pytest.raises(ValueError, match="Its columns are 'link'"):
        make_job(pandas.DataFrame({"link": paths}))


def test_a_client_is_used_and_stays_open():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": None}
    with distributed.Client(processes=False, set_as_default=False, **options) as client:
        job = make_job(make_job("data", scheduler=client), methods="centre", out="out")
        with JobRun(job) as job_run:
            assert job_run.engine.workers.client is client
            assert len(job_run.run(with_report=False).scores) == COUNT
        assert client.submit(abs, -1).result() == 1
        assert open_run("out").job.scheduler == client.scheduler.address
    with pytest.raises(ValueError, match="closed"):
        make_job("data", scheduler=client)
