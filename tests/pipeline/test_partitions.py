"""A job of many partitions gives what one partition gives, and reads each new file once."""

import gc
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pandas
import pytest
from pandas.testing import assert_frame_equal

from flows import open_run, run
from flows.commands.export import export_run
from flows.commands.plan import describe_plan
from flows.commands.score import score_folders
from flows.engine import scanning
from flows.engine.failures import NearlyAllFailed
from flows.engine.steps import Finished
from flows.settings import make_job
from saliency_tasks.stage import Stage
from storage.cache import Store
from storage.cache.garbage import collect_garbage
from storage.decoding import encode_png
from storage.folder import Folder
from tests.jobs import picture, run_directly, write_dataset
from tests.pipeline.test_kept_files import contents, images_in

IMAGES = 24
JOB = {"methods": ["ft", "maps:data/masks"], "light": "0.5,1", "crop": "1:1", "save_maps": True}


@pytest.fixture
def divide(tmp_path, monkeypatch):
    """Sets the size of partitions. Where that is small, workers do the listing too."""
    monkeypatch.chdir(tmp_path)
    data = Folder(write_dataset("data", IMAGES, shape=(12, 16)))
    data.write("images/broken.png", b"no picture")
    data.write("images/0003.bmp", encode_png(picture(99, (12, 16))[0]))

    def set_size(images):
        monkeypatch.setattr(scanning, "MOST_IMAGES", images)
        monkeypatch.setattr(scanning, "FILES_PER_PIECE", 4 * images)

    return set_size


def table(out, name):
    frame = pandas.read_parquet(f"{out}/{name}.parquet").drop(columns="row", errors="ignore")
    return frame.sort_values(list(frame.columns), ignore_index=True)


def test_partitions_change_no_output(divide):
    one = run_directly("data", out="one", **JOB)
    export_run("one", ["cutouts", "crops"], crop="2:1")
    divide(2)
    plan = describe_plan(make_job("data", out="many", **JOB))
    many = run_directly("data", out="many", report=True, **JOB)
    export_run("many", ["cutouts", "crops"], crop="2:1")
    assert (one.details["partitions"], many.details["partitions"]) == (1, 16)
    for key in ("images", "failed", "scores", "datasets", "computed", "confidence"):
        assert many.details[key] == one.details[key]
    assert plan["computed"] == many.details["computed"]
    for name in ("scores", "curves", "boxes", "images", "failures", "exports/boxes"):
        assert_frame_equal(table("many", name), table("one", name), check_exact=True)
    for folder in ("maps", "exports/cutouts", "exports/crops"):
        assert contents(f"many/{folder}") == contents(f"one/{folder}")
    listed = pandas.read_parquet("many/images.parquet").image
    assert list(listed[many.failures.row]) == list(many.failures.image)
    np.testing.assert_equal(open_run("many").map("0007"), one.map("0007"))
    assert "data:image/jpeg" in Path("many/report.html").read_text()


def test_ready_maps_are_scored_alike(divide):
    one, _ = score_folders(["data/masks"], "data/masks", None, stretch=True)
    divide(7)
    many, _ = score_folders(["data/masks"], "data/masks", None, stretch=True)
    assert (many["partitions"], many["scores"]) == (4, one["scores"])


def test_a_job_keeps_its_results_and_its_pictures_at_every_depth(divide):
    job = {"methods": "ft", "out": "out", "save_maps": True}
    for number, size in enumerate([100, 10, 3, 10, 100], IMAGES):
        divide(size)
        write_dataset("data", [number])
        write_dataset("other", [number + 50], shape=(12, 16))
        shutil.copy(f"other/images/{number + 50:04d}.png", "data/images/0000.png")
        computed = run_directly("data", **job).details["computed"]
        assert number == IMAGES or (computed["ft"], computed["save"]) == (2, 2)
        collect_garbage(Store("out/store"), now=0)
    assert run_directly("data", **job).details["computed"] == {}
    run_directly("data", **job | {"out": "fresh"})
    assert contents("out/maps") == contents("fresh/maps")
    assert not list(Path("out/store").glob("scratch/*/*"))


def test_departed_images_are_pruned_and_edited_pictures_stay(divide):
    divide(10)
    job = {"methods": "ft", "out": "out", "save_maps": True}
    datasets = ["data", write_dataset("more", 3)]
    run_directly(datasets, **job)
    before = contents("out/maps/ft/1")
    Path("out/maps/ft/1/data/0001.png").write_bytes(b"mine")
    Folder("data").delete([f"{side}/000{n}.png" for side in ("images", "masks") for n in (1, 2)])
    run_directly(datasets, prune=True, **job)
    del before["data/0002.png"]
    assert contents("out/maps/ft/1") == before | {"data/0001.png": b"mine"}
    export_run("out", ["masks"], layout="webdataset")
    Folder("more").delete(["images/0000.png", "masks/0000.png"])
    run_directly(datasets, prune=True, **job)
    assert [name for name in images_in("out/exports") if "more" in name] == [
        "more/0001",
        "more/0002",
    ]


def test_names_with_unusual_extensions_do_not_collide(divide):
    names = [f"frame.{number}" for number in range(6)]
    for number, name in enumerate(names):
        shutil.copy(f"data/images/000{number}.png", name)
    Path("list.csv").write_text("\n".join(["image", *names]))
    divide(2)
    run_directly("list.csv", methods="ft", out="out", save_maps=True)
    assert sorted(contents("out/maps/ft/1")) == [f"{name}.png" for name in names]


def test_each_partition_is_a_prefect_task(divide, running_prefect, prefect_http, monkeypatch):
    monkeypatch.setattr("flows.clusters.cluster.CROWDED_SLOTS", 2)
    one = run_directly("data", methods="ft", out="one")
    divide(10)
    many = run("data", methods="ft", out="in-partitions", workers=2, progress=False)
    assert many.details["scores"] == one.details["scores"]
    query = {"flow_runs": {"name": {"any_": ["in-partitions"]}}}
    (flow_run,) = prefect_http.post("/flow_runs/filter", json=query).json()
    query = {"logs": {"flow_run_id": {"any_": [flow_run["id"]]}}}
    logs = prefect_http.post("/logs/filter", json=query).json()
    tasks = {log["task_run_id"]: log["message"] for log in logs if "Computed:" in log["message"]}
    counts = [int(message.split()[0]) for task, message in tasks.items() if task]
    assert (len(counts), sum(counts)) == (4, many.details["images"])


def test_the_driver_lets_go_of_finished_partitions_without_a_collection(divide, running_prefect):
    divide(2)
    gc.collect()
    gc.disable()
    try:
        result = run("data", methods="ft", out="out", workers=2, progress=False)
        held = sum(type(each) is Finished for each in gc.get_objects())
    finally:
        gc.enable()
    assert result.details["partitions"] == 16
    assert held <= 2


def test_a_model_that_always_fails_stops_all_partitions(divide):
    def wrong(image):
        raise ValueError("the weights do not fit")

    write_dataset("data", 120, shape=(12, 16))
    divide(10)
    with pytest.raises(NearlyAllFailed, match=r"of \d\d images failed.*the weights do not fit"):
        run_directly("data", methods=wrong, out="out")


@pytest.mark.parametrize("size", [100, 4])
def test_a_new_file_on_s3_is_read_once_and_a_known_one_never(divide, size, s3, s3_proxy):
    def reads():
        s3_proxy.requests.clear()
        run_directly(data, methods=["ft", "centre"], light="0.5,1", out="out", save_maps=True)
        paths = (path for verb, path in s3_proxy.requests if verb == "GET")
        return Counter(path.rpartition("/data/")[2] for path in paths if path.endswith(".png"))

    divide(size)
    data = write_dataset(f"{s3}/data", 6)
    assert sorted(reads().values()) == [1] * 12
    write_dataset(data, [6])
    assert reads() == {"images/0006.png": 1, "masks/0006.png": 1}


def test_the_resolution_is_part_of_the_recipe(divide):
    def half(image):
        return np.indices(image.shape[:2])[1] < 50

    write_dataset("wide", 1, shape=(8, 800))
    for resolution, columns in ((100, 400), ("full", 50), (512, 78), (100, 400)):
        result = run_directly("wide", methods=half, resolution=resolution, out="out")
        assert (result.map("0000")[4] > 0.5).sum() == pytest.approx(columns, abs=1)
    assert result.details["computed"] == {}


def red_planes(images):
    if any(len(image) == 13 for image in images):
        raise ValueError("too tall")
    CALLS.append(len(images))
    return [image[..., 0].copy() for image in images]


CALLS = []


def test_a_batch_stage_gets_lists_and_a_bad_image_costs_its_row(divide, monkeypatch):
    def build(image: Stage) -> Stage:
        return Stage("red", red_planes, (image,), batch=3, resources={"GPU": 1})

    monkeypatch.setattr("flows.graph.methods.build_method", lambda name, image: build(image))
    write_dataset("data", [5], shape=(13, 16))
    result = run_directly("data", methods="ft", out="out")
    assert dict(zip(result.failures.image, result.failures.stage, strict=True))["0005.png"] == "red"
    assert (result.details["computed"]["red"], max(CALLS)) == (IMAGES, 3)
    np.testing.assert_allclose(result.map("0004") * 255, picture(4, (12, 16))[0][..., 0], atol=1e-4)
