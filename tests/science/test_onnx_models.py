import pickle
import shutil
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
from saliency_tasks.models.model import unload_models
from saliency_tasks.registry import build_method, with_paths_from

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
UNIT = PIXELS / 255
RED = [[1, 0, 0]]
DATA = f"net.{'data' * 40}"  # so long that its length takes two bytes


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_network(weights, sides=("h", "w"), *, last=False, external=False, batch=1):
    """A network that mixes the channels: one row of `weights` for each plane that it gives."""
    weights = np.float32(weights)
    kernel = weights.T.copy() if last else weights[..., None, None]
    shape = (batch, *sides, 3) if last else (batch, 3, *sides)
    graph = make_graph(
        [make_node("MatMul" if last else "Conv", ["x", "w"], ["y"])],
        "mix",
        [make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [onnx.numpy_helper.from_array(kernel, "w")],
    )
    model = make_model(graph, opset_imports=[make_opsetid("", 17)], ir_version=9)
    model.metadata_props.add(key="location", value="no file")
    Path(DATA).unlink(missing_ok=True)
    onnx.save(model, "net.onnx", save_as_external_data=external, location=DATA, size_threshold=0)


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
        unload_models()
        np.testing.assert_equal(
            pickle.loads(cloudpickle.dumps(stage))(PIXELS), PIXELS[..., channel]
        )
        assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("batch", "expected"), [("n", 5), (1, 1)])
def test_a_free_batch_axis_gets_batches(batch, expected):
    """The network gives the length of its batch at every pixel."""
    text = f"""<ir_version: 9, opset_import: ["" : 17]>
    count (float[{batch}, 3, h, w] x) => (float[{batch}, 1, h, w] y) {{
        length = Shape<end = 1>(x)
        count = Cast<to = 1>(length)
        levels = Constant<value_float = 255.0>()
        level = Div(count, levels)
        plane = ReduceMean<axes = [1]>(x)
        zeros = Sub(plane, plane)
        y = Add(zeros, level)
    }}"""
    onnx.save(onnx.parser.parse_model(text), "net.onnx")
    maps = build_method("net.onnx", IMAGE).for_each([[PIXELS]] * 5)
    assert [each[0, 0] for each in maps] == [expected] * 5


def test_a_preset_gives_way_to_the_files_size_and_to_parameters():
    save_network(RED, (6, 9))
    found = detect(PIXELS // 4, "net.onnx:preset=u2net,normalisation=unit,activation=none")
    assert found == pytest.approx(PIXELS[..., 0] // 4 / (PIXELS.max() // 4), abs=0.51 / 255)


def test_a_network_from_the_hub_has_its_commit_in_its_recipe(tmp_path, monkeypatch):
    """In the hub's own cache, which is all that its client reads when it is offline."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    save_network(RED, external=True)
    (refs := Path("models--someone--cutter/refs")).mkdir(parents=True)
    for branch, commit in (("main", "a" * 40), ("old", "b" * 40), ("refs/pr/1", "c" * 40)):
        (refs / branch).parent.mkdir(parents=True, exist_ok=True)
        (refs / branch).write_text(commit)
        (folder := refs.parent / f"snapshots/{commit}/onnx").mkdir(parents=True)
        shutil.copy("net.onnx", folder / "model.onnx")
        shutil.copy(DATA, folder)
    method = "hf://someone/cutter/onnx/model.onnx:normalisation=unit"
    assert with_paths_from(".", method, {})[0].startswith("hf://")
    stage = build_method(method, IMAGE)
    assert stage.name == "cutter" and "a" * 40 in stage.fingerprint
    np.testing.assert_equal(stage(PIXELS), PIXELS[..., 0])
    old = build_method(method, IMAGE, revision="old")
    assert stage != old == build_method(method.replace("cutter", "cutter@old"), IMAGE)
    shutil.copytree(refs.parent, "spaces--someone--demo")
    for start in ("models/someone/cutter@refs/pr/1", "spaces/someone/demo@refs%2Fpr%2F1"):
        assert "c" * 40 in build_method(f"hf://{start}/onnx/model.onnx", IMAGE).fingerprint
    with pytest.raises(ValueError, match="could not be downloaded"):
        build_method(method, IMAGE, revision="absent")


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


def test_a_fixed_batch_of_several_is_refused_before_any_image():
    save_network(RED, batch=4)
    with pytest.raises(ValueError, match="net takes only batches of 4"):
        build_method("net.onnx", IMAGE)


@pytest.mark.parametrize("content", [b"", b"not a network"])
def test_a_damaged_file_is_refused_before_any_image(content):
    Path("net.onnx").write_bytes(content)
    with pytest.raises(ValueError, match="net did not load"):
        build_method("net.onnx", IMAGE)
