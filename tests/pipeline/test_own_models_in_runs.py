"""Users' own models and weights, in runs on worker processes."""

import json
import subprocess
import sys
from collections import Counter

import numpy as np
import onnx
import pytest
from pandas.testing import assert_frame_equal

from flows import open_run
from flows.cli.app import exit_status
from flows.clusters.local import LocalWorkers
from flows.errors import RunFailed
from saliency_tasks import detect
from tests.jobs import picture, run_directly, saliency, summary_of, write_dataset

MODEL = """
import os

with open({log!r}, "a") as log:
    print(os.getpid(), file=log)

def predict(image):
    return image[..., {channel}] / 255
"""

SCRIPT = """
import json, flows

for channel in (0, 0, 1):
    def predict(image):
        return image[..., channel] / 255

    result = flows.run("data", methods=[predict, "ft"], workers=1, progress=False)
    print(json.dumps([result.details["computed"], float(result.map("0000").mean())]))
"""


def write_network(path, weights):
    helper, floats = onnx.helper, onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        [helper.make_node("Conv", ["image", "weights"], ["map"])],
        "mix",
        [helper.make_tensor_value_info("image", floats, [1, 3, 48, 64])],
        [helper.make_tensor_value_info("map", floats, [1, 1, 48, 64])],
        [helper.make_tensor("weights", floats, [1, 3, 1, 1], weights)],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("data", 8)


def test_an_edited_model_is_the_only_thing_computed_again(tmp_path):
    log, model = tmp_path / "loads.log", tmp_path / "mine.py"
    methods = ["ft", "mine.py:predict", "net.onnx:normalisation=unit"]
    only = dict.fromkeys(["load", "relight", "mask.prepare", "evaluate"], 8)

    def run():
        return run_directly("data", methods=methods, workers=LocalWorkers(2))

    def assert_is_channel(result, method, channel):
        np.testing.assert_array_equal(
            np.rint(result.map("0003", method) * 255), picture(3)[0][..., channel]
        )

    model.write_text(MODEL.format(log=str(log), channel=0))
    write_network("net.onnx", [1, 0, 0])
    first = run()
    loads = Counter(log.read_text().split())
    assert len(loads) > 1
    assert set(loads.values()) == {1}
    assert_frame_equal(first.scores, run_directly("data", methods=methods, out="threads").scores)
    assert run().details["computed"] == {}

    model.write_text(MODEL.format(log=str(log), channel=1))
    assert_is_channel(open_run("runs/data"), "predict", 0)  # the run's own maps, until the next
    edited = run()
    assert edited.details["computed"] == {**only, "predict": 8}
    assert_is_channel(edited, "predict", 1)

    write_network("net.onnx", [0, 0, 1])
    retrained = run()
    assert retrained.details["computed"] == {**only, "net": 8}
    assert_is_channel(retrained, "net", 2)


def test_a_callable_from_a_script_without_a_file(running_prefect):
    done = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (first, red), (again, _), (edited, green) = map(json.loads, done.stdout.splitlines())
    assert (first["predict"], first["ft"], again) == (8, 8, {})
    assert (edited["predict"], edited["evaluate"], "ft" in edited) == (8, 8, False)
    assert [red, green] == pytest.approx(picture(0)[0].mean(axis=(0, 1))[:2] / 255)
    assert open_run("runs/data").map("0000").mean() == pytest.approx(green)


@pytest.mark.parametrize(
    ("wrong", "word"),
    [("image[..., 0] * float('nan')", "NaN"), ("image[:5, :, :2] / 255", "shape")],
)
def test_a_wrong_map_names_the_model_and_the_image(tmp_path, wrong, word):
    write_dataset("data", [9], shape=(30, 40))
    source = "def faulty(image):\n    return {} if {} else image[..., 0] / 255\n"
    (tmp_path / "mine.py").write_text(source.format(wrong, "len(image) == 30"))
    result = run_directly("data", methods=["mine.py:faulty", "ft"])
    (failure,) = result.failures.itertuples()
    assert (failure.image, failure.stage) == ("0009.png", "faulty")
    assert word in failure.reason
    assert list(result.summary.n) == [8, 9]
    (tmp_path / "mine.py").write_text(source.format(wrong, True))
    with pytest.raises(RunFailed, match=rf"faulty.*0000\.png.*{word}"):
        run_directly("data", methods="mine.py:faulty")


def test_a_changed_ready_map_is_scored_again(tmp_path):
    ready = write_dataset(tmp_path / "ready", 8) / "masks"
    assert run_directly("data", methods=f"maps:{ready}").summary.mae.item() == 0
    (ready / "0001.png").replace(ready / "0000.png")
    result = run_directly("data", methods=f"maps:{ready}")
    assert result.details["computed"]["evaluate"] == 1
    assert list(result.scores.mae > 0) == [True] + [False] * 6
    assert list(result.failures.image) == ["0001.png"]
    assert exit_status(["export", "runs/data"]) == 3


def test_fitted_weights_are_a_method(running_prefect):
    saliency("fit", "data", "-m", "fused", "--epochs", 2, "--workers", 1, "--out", "fit")
    validation = summary_of("fit")
    assert validation["images"] == 1
    assert {row["method"] for row in validation["scores"]} == {"fitted", "shipped"}
    fitted = run_directly("data", methods="fit/weights.npz").map("0000")
    np.testing.assert_array_equal(fitted, detect(picture(0)[0], "fused", weights="fit/weights.npz"))
    assert not np.array_equal(fitted, detect(picture(0)[0], "fused"))
