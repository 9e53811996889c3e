"""A run computes only what has changed, and what it reuses equals what it would compute."""

import os

import pytest
from pandas.testing import assert_frame_equal

from flows.commands.plan import describe_plan
from flows.engine.workers import Threads
from flows.settings import make_job
from storage.decoding import encode_png
from storage.folder import Folder
from tests.jobs import picture, run_directly, write_dataset

PIXELS = {"load", "relight", "mask.prepare"}  # never stored by default, so made again at need
SPACES = ["ocltp.rgb", "ocltp.hsl", "ocltp.luv", "ocltp.cmy"]


def work(result):
    return {name: n for name, n in result.details["computed"].items() if name not in PIXELS}


@pytest.fixture
def run(tmp_path):
    """Runs over four images, each of which must do just what its plan said."""
    write_dataset(tmp_path / "data", 4)

    def planned_run(**settings):
        settings = {"methods": "ft", "out": tmp_path / "out", **settings}
        plan = describe_plan(make_job(tmp_path / "data", **settings))
        result = run_directly(tmp_path / "data", **settings)
        assert plan["computed"] == result.details["computed"]
        assert plan["reused"] == result.details["reused"]
        result.why = {row["stage"]: row["why"] for row in plan["stages"]}
        return result

    return planned_run


def test_only_changes_are_computed(location):
    data = Folder(write_dataset(f"{location}/data", 3))
    settings = {"out": f"{location}/out", "store": f"{location}/cache", "light": "0.5,1"}

    def run(method="ocltp"):
        return run_directly(data.url, methods=method, **settings)

    every_stage = ["superpixels", *SPACES, "ocltp", "evaluate"]
    first = run()
    assert work(first) == dict.fromkeys(every_stage, 6)

    again = run()
    assert (again.details["computed"], again.details["files_identified"]) == ({}, 0)
    assert again.details["reused"] == dict.fromkeys(every_stage, 6)
    assert_frame_equal(again.scores, first.scores, check_exact=True)

    write_dataset(data.url, range(3, 8))
    grown = run()
    assert work(grown) == dict.fromkeys(every_stage, 10)
    assert (len(first.scores), len(grown.scores)) == (6, 16)  # the earlier result stays itself

    for kind in ("images", "masks"):
        data.write(f"{kind}/renamed.png", data.read(f"{kind}/0000.png"))
        data.delete([f"{kind}/0000.png"])
    renamed = run()
    assert renamed.details["computed"] == {}
    assert list(renamed.scores.query("image == 'renamed.png'").mae) == list(first.scores.mae[:2])

    wider = run("ocltp:spaces=rgb+hsl+luv+cmy+lab")
    assert work(wider) == {"ocltp.lab": 16, "ocltp": 16, "evaluate": 16}


def test_an_image_changed_behind_its_size_and_time(run, tmp_path):
    from PIL import Image

    (tmp_path / "data/images/0000.png").unlink()
    file = tmp_path / "data/images/0000.bmp"
    Image.fromarray(picture(0)[0]).save(file)
    before, status = run(), file.stat()
    Image.fromarray(picture(9)[0]).save(file)
    os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert (file.stat().st_size, file.stat().st_mtime_ns) == (status.st_size, status.st_mtime_ns)
    after = run()
    assert work(after) == {"ft": 1, "evaluate": 1}
    assert after.why["ft"] == "1 for a new or changed image"
    assert list(after.scores.mae != before.scores.mae) == [True, False, False, False]


def test_a_changed_mask_needs_no_image(run, tmp_path):
    before = run()
    (tmp_path / "data/masks/0001.png").write_bytes(encode_png(picture(9)[1]))
    after = run()
    assert after.details["computed"] == {"mask.prepare": 1, "evaluate": 1}
    assert after.why["evaluate"] == "1 for a new or changed mask"
    assert list(after.scores.mae != before.scores.mae) == [False, True, False, False]


def test_a_new_light_parameter_or_protocol(run):
    assert run().why["ft"] == "it has never run"
    lit = run(light=[1, 0.5])
    assert (work(lit), lit.why["ft"]) == ({"ft": 4, "evaluate": 4}, "4 for a new light")
    assert work(run(stretch=False)) == {"evaluate": 4}
    run(methods="ocltp")
    changed = run(methods="ocltp:bins=20")
    assert work(changed) == dict.fromkeys([*SPACES, "ocltp", "evaluate"], 4)
    assert "parameters" in changed.why["ocltp"]


def test_identical_files_are_computed_once_and_listed_twice(run, tmp_path):
    data = Folder(tmp_path / "data")
    for kind in ("images", "masks"):
        data.write(f"{kind}/twin.png", data.read(f"{kind}/0000.png"))
    result = run()
    assert work(result) == {"ft": 4, "evaluate": 4}
    assert result.summary.n.item() == 5
    assert result.scores.mae[4] == result.scores.mae[0]
    run(save_maps=True)
    assert result.out.read("maps/ft/1/twin.png") == result.out.read("maps/ft/1/0000.png")


def test_one_image_under_two_masks_is_scored_against_each(run, tmp_path):
    data = Folder(tmp_path / "data")
    data.write("images/0001.png", data.read("images/0000.png"))
    scores = run().scores
    assert scores.mae[0] != scores.mae[1]


@pytest.mark.parametrize(
    ("keep", "computed"),
    [
        ("scores", {"load", "relight", "ft", "centre", "mean", "mask.prepare", "evaluate"}),
        ("stages", {"load", "relight", "centre", "mean", "mask.prepare", "evaluate"}),
        ("pixels", {"centre", "mean", "mask.prepare", "evaluate"}),
    ],
)
def test_what_is_kept_decides_what_a_fusion_reuses(run, keep, computed):
    run(keep=keep)
    assert run(keep=keep).details["computed"] == {}
    assert run(keep=keep, methods="mean:of=ft+centre").details["computed"].keys() == computed


def test_keeping_scores_stores_only_the_maps_of_images_without_a_mask(run, tmp_path):
    (tmp_path / "data/masks/0002.png").unlink()
    assert work(run(keep="scores")) == {"ft": 4, "evaluate": 3, "boxes": 1}
    assert work(run(keep="scores")) == {}
    assert work(run(keep="scores", stretch=False)) == {"ft": 3, "evaluate": 3}


def test_a_limit_takes_the_first_and_the_rest_follow(run):
    assert list(run(limit=3).scores.image) == ["0000.png", "0001.png", "0002.png"]
    assert work(run()) == {"ft": 1, "evaluate": 1}


def test_batches_do_not_change_results(tmp_path):
    data = write_dataset(tmp_path / "data", 7)
    job = {"methods": ["ocltp", "fused"], "light": "0.5,1"}
    one = run_directly(data, workers=Threads(1), out=tmp_path / "one", **job)
    many = run_directly(data, workers=Threads(3), out=tmp_path / "many", **job)
    assert_frame_equal(one.scores, many.scores, check_exact=True)
    assert_frame_equal(one.summary, many.summary, check_exact=True)
    assert_frame_equal(one.curves, many.curves, check_exact=True)


def test_models_of_one_name_are_told_apart_by_their_folders():
    def names(*methods):
        return [spec.name for spec in make_job("data", methods=methods).methods]

    assert names("birds/model.onnx", "birds/weights.npz") == ["model", "weights"]
    assert names("birds/model.onnx", "cars/model.onnx") == ["birds-model", "cars-model"]
    assert names("a/weights.npz", "b/weights.npz") == ["a-weights", "b-weights"]
    with pytest.raises(ValueError, match="two methods are called"):
        names("birds/model.onnx", "birds/model.onnx")
