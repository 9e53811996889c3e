"""What release 0.1.0 wrote still opens whole. `tests/released/make.sh` says what that is."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image

from flows import open_run
from flows.cli.app import exit_status
from flows.commands.plan import describe_plan
from flows.settings import make_job
from saliency_tasks import detect
from tests.jobs import run_directly

ARCHIVE = Path(__file__).parents[1] / "released/0.1.0.tar.xz"
METHODS = ["ft", "ocltp.rgb", "fit/weights.npz", "mine.py:predict:checkpoint=mix.npy"]
# That release showed every model its images at 512 pixels.
JOB = {"methods": METHODS, "light": "0.5,1", "crop": "1:1", "out": "run", "resolution": 512}


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    shutil.unpack_archive(ARCHIVE, tmp_path)
    monkeypatch.chdir(tmp_path)


def pictures(folder):
    found = {p.relative_to(folder): np.asarray(Image.open(p)) for p in Path(folder).rglob("*.png")}
    assert len(found) == 4 * 2 * len(METHODS)
    return found


def packs():
    return set(Path("run/store/commits").rglob("*.json"))


def test_its_run_opens_and_is_reported_and_exported_from_the_store_alone():
    maps, masks, before = pictures("run/maps"), pictures("run/exports/masks"), packs()
    result = open_run("run")
    assert len(result.scores) == len(maps)
    for path, saved in maps.items():
        method, light, image = path.parts
        np.testing.assert_equal(np.rint(255 * result.map(image, method, float(light))), saved)

    assert exit_status(["export", "run", "-w", "maps", "-w", "masks", "--out", "new"]) == 0
    np.testing.assert_equal(pictures("new/maps"), maps)
    np.testing.assert_equal(pictures("new/masks"), masks)
    Path("run/report.html").unlink()
    assert exit_status(["report", "run"]) == 0
    assert f"{result.summary.mae[1]:.3f}" in Path("run/report.html").read_text()
    assert packs() == before


def test_its_store_gives_the_same_results_with_only_the_boxes_computed_again():
    tables = {
        name: pd.read_parquet(f"run/{name}.parquet") for name in ("scores", "curves", "boxes")
    }
    tables["summary"] = pd.DataFrame(json.loads(Path("run/summary.json").read_text())["scores"])
    maps = pictures("run/maps")
    assert describe_plan(make_job("data", **JOB))["computed"] == {
        "boxes": 32
    }  # they gained columns
    for computed in (
        {"boxes": 32},
        {},
    ):  # the first run records the probes, and the second goes by them
        result = run_directly("data", **JOB)
        assert result.details["computed"] == computed
        for name, table in tables.items():
            # Means are summed anew, which another processor may round otherwise.
            assert_frame_equal(getattr(result, name)[table.columns], table, rtol=1e-12, atol=0)

    # Its own files of maps and exports are taken over too.
    assert run_directly("data", **JOB, save_maps=True).details["computed"].keys() <= {"save"}
    np.testing.assert_equal(pictures("run/maps"), maps)
    assert exit_status(["export", "run", "-w", "masks", "-w", "cutouts"]) == 0
    cutouts = Path("run/exports/cutouts")
    found = {name for name, mask in pictures("run/exports/masks").items() if mask.any()}
    assert {path.relative_to(cutouts) for path in cutouts.rglob("*.png")} == found


def test_its_weights_give_the_same_maps():
    for path in Path("data/images").iterdir():
        saliency = 255 * detect(np.asarray(Image.open(path)), "fit/weights.npz")
        saved = np.asarray(Image.open(f"run/maps/weights/1/{path.name}"))
        assert saved.std() > 1
        assert np.abs(saliency - saved).max() < 1.5  # another processor may round otherwise
