import pickle
import tempfile
from pathlib import Path

import cloudpickle
import numpy as np
import onnx
import pytest
from onnx.helper import make_graph, make_model, make_node, make_opsetid, make_tensor_value_info
from scipy.special import expit

from saliency_tasks import detect
from saliency_tasks.detection import IMAGE
from saliency_tasks.registry import build_method

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
UNIT = PIXELS / 255
RED = [[1, 0, 0]]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_network(weights, sides=("h", "w"), *, last=False, external=False):
    """A network that mixes the channels: one row of `weights` for each plane that it gives."""
    weights = np.float32(weights)
    kernel = weights.T.copy() if last else weights[..., None, None]
    shape = (1, *sides, 3) if last else (1, 3, *sides)
    graph = make_graph(
        [make_node("MatMul" if last else "Conv", ["x", "w"], ["y"])],
        "mix",
        [make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(kernel, "w")],
    )
    model = make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=9)
    Path("net.data").unlink(missing_ok=True)
    onnx.save(
        model, "net.onnx", save_as_external_data=external, location="net.data", size_threshold=0
    )


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize(
    ("weights", "settings", "expected"),
    [
        (RED, "activation=sigmoid", expit((UNIT[..., 0] - 0.485) / 0.229)),
        ([[0.5, 0, 0]], "normalisation=unit", UNIT[..., 0] / 2),
        (RED, "normalisation=unit,channels=bgr", UNIT[..., 2]),
        ([[1 / 255, 0, 0]], "normalisation=none", UNIT[..., 0]),
        (RED, "mean=-1+0+0,std=2+1+1", (UNIT[..., 0] + 1) / 2),
        (RED, "activation=minmax", (UNIT[..., 0] - UNIT[..., 0].min()) / np.ptp(UNIT[..., 0])),
        (
            [[0, 1, 0], [1, 0, 0]],
            "normalisation=symmetric,activation=softmax",
            expit(2 * (UNIT[..., 0] - UNIT[..., 1])),
        ),
    ],
)
def test_the_stated_steps_surround_the_network(weights, settings, expected, last):
    save_network(weights, last=last)
    assert detect(PIXELS, f"net.onnx:{settings}") == pytest.approx(expected, abs=0.51 / 255)


def test_the_size_is_stated_or_the_networks_own():
    save_network(RED)
    stated = detect(PIXELS, "net.onnx:size=1,normalisation=unit")
    assert stated == pytest.approx(np.full((6, 9), UNIT[..., 0].mean()), abs=0.51 / 255)
    stated = detect(PIXELS, "net.onnx:size=4+5,normalisation=unit")
    save_network(RED, (4, 5))
    np.testing.assert_equal(detect(PIXELS, "net.onnx:normalisation=unit"), stated)


@pytest.mark.parametrize("external", [False, True])
def test_weights_are_in_the_recipe_and_travel_with_the_stage(external, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    stages = []
    for weights in (RED, RED, [[0, 1, 0]]):
        save_network(weights, external=external)
        stages.append(build_method("net.onnx", IMAGE, normalisation="unit"))
    assert stages[0] == stages[1] != stages[2]
    assert stages[2] != build_method("net.onnx", IMAGE, normalisation="symmetric")
    for file in Path().glob("net.*"):
        file.unlink()
    for channel, stage in enumerate(stages[1:]):
        predict = pickle.loads(cloudpickle.dumps(stage)).function.load()
        assert not list(tmp_path.iterdir())
        assert predict(PIXELS) == pytest.approx(UNIT[..., channel])


@pytest.mark.parametrize(
    ("weights", "settings", "message"),
    [
        (RED, "size=8", r"net takes size \(4, 5\)"),
        (RED, "size=0", "size cannot be '0'"),
        (RED, "normalization=unit", "did you mean 'normalisation'"),
        (RED, "output=1", "net has outputs 0 to 0"),
        (RED, "activation=none", "net spans .*activation=sigmoid"),
        (RED * 3, "activation=sigmoid", r"net has shape \(1, 3, 4, 5\)"),
        ([[np.nan, 0, 0]], "activation=sigmoid", "net holds NaN"),
    ],
)
def test_a_mistake_names_the_model(weights, settings, message):
    save_network(weights, (4, 5))
    with pytest.raises(ValueError, match=message):
        detect(PIXELS, f"net.onnx:{settings}")


@pytest.mark.parametrize("content", [b"", b"not a network"])
def test_a_damaged_file_is_refused_before_any_image(content):
    Path("net.onnx").write_bytes(content)
    with pytest.raises(ValueError, match="net did not load"):
        build_method("net.onnx", IMAGE)
