"""`saliency export`."""

import io
import json

import numpy as np
import pandas
import pytest
import webdataset
from PIL import Image

from flows.cli.app import exit_status
from saliency_tasks import detect, relight
from storage.decoding import encode_png
from storage.folder import Folder
from tests.jobs import picture, run_directly, write_dataset

EVERY_KIND = "-w maps -w masks -w cutouts -w overlays -w relit -w boxes"


def export(run, options="", status=0):
    assert exit_status(["export", str(run), *options.split()]) == status


def pixels(data):
    return np.asarray(Image.open(io.BytesIO(data)))


def run_job(location):
    job = {"methods": ["ft", "sr"], "light": "0.5,1", "lighting": {"gamma": 2}}
    return run_directly(f"{location}/data", out=f"{location}/run", **job).out


@pytest.fixture
def run(tmp_path):
    write_dataset(tmp_path / "data", 3)
    return run_job(tmp_path)


def test_every_kind(location):
    write_dataset(f"{location}/data", 2)
    run = run_job(location)
    export(run.url, EVERY_KIND)
    exports, (image, truth) = run / "exports", picture(1)
    darker = relight(image, 0.5)
    saliency = pixels(exports.read("maps/ft/0.5/0001.png"))
    np.testing.assert_array_equal(saliency / np.float32(255), detect(darker, "ft"))
    np.testing.assert_array_equal(pixels(exports.read("relit/0.5/0001.png")), darker)
    mask = pixels(exports.read("masks/ft/1/0001.png"))
    assert set(np.unique(mask)) == {0, 255}
    assert (mask == truth).mean() > 0.9
    cutout = pixels(exports.read("cutouts/ft/1/0001.png"))
    assert ((cutout[..., 3] > 127) == (truth > 0)).mean() > 0.9
    opaque = cutout[..., 3] == 255
    np.testing.assert_array_equal(cutout[opaque, :3], image[opaque])
    assert opaque[truth > 0].mean() > 0.6
    assert pixels(exports.read("overlays/sr/gamma-2/0001.jpg")).shape == image.shape
    assert len(pandas.read_parquet(io.BytesIO(exports.read("boxes.parquet")))) == 12


def test_methods_and_lights_can_be_chosen(run, tmp_path):
    export(run.url, f"-m sr --light 0.5,gamma-2 --out {tmp_path}/chosen")
    folders = {entry.name.rpartition("/")[0] for entry in Folder(tmp_path / "chosen/maps").list()}
    assert folders == {"", ".saliency/ledger", "sr/0.5", "sr/gamma-2"}
    for wrong in (
        "-m rc",
        "--light 2",
        "--crop wide",
        f"--out {run.url}",
        f"--out {tmp_path}/data -w masks",
    ):
        export(run.url, wrong, 2)


def test_shards_open_in_webdataset_and_follow_the_run(run, tmp_path):
    def read_shards():
        export(run.url, "-m ft --format webdataset --prune")
        shards = sorted(map(str, tmp_path.glob("run/exports/maps/ft/*.tar")))
        return list(webdataset.WebDataset(shards, shardshuffle=False))

    assert len(read_shards()) == 9
    Folder(tmp_path / "data").delete(["images/0000.png", "images/0001.png"])
    Folder(tmp_path / "data").write("images/v1.2/a.b.png", encode_png(picture(7)[0]))
    run_job(tmp_path)
    samples = read_shards()
    assert len({sample["__key__"] for sample in samples}) == len(samples) == 6
    for sample in samples:
        about = json.loads(sample["json"])
        image = picture({"0002": 2, "v1.2/a.b": 7}[about["image"]])[0]
        expected = detect(relight(image, about["light"], about["light_kind"]), "ft")
        np.testing.assert_array_equal(pixels(sample["png"]) / np.float32(255), expected)


def test_maps_and_a_new_crop_come_from_the_store(run, tmp_path):
    (tmp_path / "data").rename(tmp_path / "gone")
    export(run.url, "-w maps --crop 4:3,1:1")
    boxes = pandas.read_parquet(tmp_path / "run/exports/boxes.parquet")
    assert boxes.box.value_counts().to_dict() == {"object": 18, "4:3": 18, "1:1": 18}


def test_an_image_changed_since_the_run_is_never_cut_with_its_old_map(run, tmp_path):
    Folder(tmp_path / "data").write("images/0000.png", encode_png(picture(7)[0]))
    export(run.url, "-w cutouts", 3)
    (reason,) = pandas.read_parquet(tmp_path / "run/exports/failures.parquet").reason
    assert "run the job again" in reason
    assert not (tmp_path / "run/exports/cutouts/ft/1/0000.png").exists()
    run_job(tmp_path)
    export(run.url, "-w cutouts")
    assert (tmp_path / "run/exports/cutouts/ft/1/0000.png").exists()
