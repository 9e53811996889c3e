"""The shipped networks, and the pretrained weights that the larger one needs."""

import os
import subprocess
import sys

import cv2
import numpy as np
import onnx
import pytest
from skimage import data

from saliency_tasks import detect, relight
from saliency_tasks.detection import IMAGE
from saliency_tasks.methods.neural import shipped_file
from saliency_tasks.models.onnx import with_float_products
from saliency_tasks.models.pretrained import DINOV2, FILE
from saliency_tasks.registry import build_method
from tests.networks import require_backbone

PHOTO = data.coffee()


@pytest.fixture(params=["neural", "neural-large"])
def method(request):
    require_backbone(request.param)
    return request.param


def grainy(colour, shape=(240, 320)):
    grain = np.random.default_rng(0).normal(0, 12, (*shape, 3))
    return (colour + grain).clip(0, 255).astype(np.uint8)


def iou(saliency, mask):
    return ((saliency > 0.5) & mask).sum() / ((saliency > 0.5) | mask).sum()


EMPTY = {
    "black": np.zeros((60, 80, 3), np.uint8),
    "white": np.full((300, 400, 3), 255, np.uint8),
    "grain": grainy((60, 140, 70)),
    "sky": np.linspace([(90, 140, 230)] * 400, [(220, 230, 250)] * 400, 300, dtype=np.uint8),
    "grass": data.grass(),
    "gravel": data.gravel(),
    "brick": data.brick(),
}


@pytest.mark.parametrize("name", EMPTY)
def test_a_picture_with_no_object_gives_a_dark_map(method, name):
    saliency = detect(EMPTY[name], method)
    assert saliency.mean() < 0.02
    assert (saliency > 0.5).mean() < 0.005


@pytest.mark.parametrize("shape", [(240, 320), (48, 64), (120, 480)])
def test_a_plain_disc_is_filled(method, shape):
    y, x = np.ogrid[: shape[0], : shape[1]]
    disc = np.hypot(y - shape[0] / 2, x - shape[1] * 0.45) < shape[0] / 3
    image = grainy((60, 140, 70), shape)
    image[disc] = (210, 40, 40)
    assert iou(detect(image, method), disc) > 0.93


def test_rows_of_coins_are_no_texture(method):
    found = detect(data.coins(), method) > 0.5
    *_, stats, _ = cv2.connectedComponentsWithStats(found.view(np.uint8))
    assert (stats[1:, cv2.CC_STAT_AREA] > 500).sum() == 24


def test_thin_legs_are_kept(method):
    legs = np.zeros((300, 400), np.uint8)
    for foot in (90, 160, 240, 310):
        cv2.line(legs, (200, 110), (foot, 270), 1, 3)
    body = cv2.ellipse(np.zeros_like(legs), (200, 100), (70, 45), 0, 0, 360, 1, -1)
    image = grainy((200, 190, 160), legs.shape)
    image[(legs | body) > 0] = (70, 40, 30)
    saliency = detect(image, method)
    assert (saliency[legs > body] > 0.5).mean() > 0.85
    assert iou(saliency, (legs | body) > 0) > 0.85


def test_light_and_colour_hardly_change_the_map(method):
    found = detect(PHOTO, method) > 0.5
    assert found[150, 290] and not found[20, 20] and 0.2 < found.mean() < 0.7
    for changed in (relight(PHOTO, 0.2), relight(PHOTO, 3000, "temperature"), PHOTO[..., 1]):
        assert iou(detect(changed, method), found) > 0.85


def test_the_file_runs_with_no_parameters_as_any_other(method):
    as_a_file = detect(PHOTO, str(shipped_file(method)), resolution=512)
    np.testing.assert_array_equal(as_a_file, detect(PHOTO, method))


def test_the_large_network_gives_the_same_in_the_form_that_a_gpu_runs(tmp_path):
    require_backbone("neural-large")
    graph = with_float_products(shipped_file("neural-large").read_bytes())
    assert b"MatMulInteger" not in graph
    (tmp_path / "floats.onnx").write_bytes(graph)
    in_floats = detect(PHOTO, f"{tmp_path}/floats.onnx", resolution=512)
    assert np.abs(in_floats - detect(PHOTO, "neural-large")).mean() < 0.002


@pytest.mark.parametrize(("name", "megabytes"), [("neural", 10), ("neural-large", 20)])
def test_the_file_is_small_and_names_no_source_file(name, megabytes):
    content = shipped_file(name).read_bytes()
    assert len(content) < megabytes * 1e6
    assert b"saliency_tasks" not in content


def test_the_large_network_multiplies_in_eight_bits():
    graph = onnx.load(shipped_file("neural-large"), load_external_data=False).graph
    assert sum(node.op_type == "MatMulIntegerToFloat" for node in graph.node) == 4 * 12


def python(code, **environment):
    command = [sys.executable, "-c", f"from saliency_tasks import detect\n{code}"]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def test_the_default_needs_no_pytorch_and_no_hub_and_reports_nothing(monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY", raising=False)
    done = python(
        "import numpy, os, sys\n"
        "detect(numpy.zeros((9, 9), 'uint8'))\n"
        "print({'torch', 'huggingface_hub', 'onnx', 'onnxruntime'} & sys.modules.keys())\n"
        "print(os.environ['ORT_DISABLE_TELEMETRY'])"
    )
    assert done.stdout.split() == ["{'onnxruntime'}", "1"], done.stderr


def test_offline_the_message_says_how_to_get_the_backbone(tmp_path):
    done = python(
        "import numpy; detect(numpy.zeros((9, 9), 'uint8'), 'neural-large')",
        HF_HUB_CACHE=str(tmp_path),
        HF_HUB_OFFLINE="1",
    )
    message = done.stderr.splitlines()[-1]
    assert message.startswith(
        "ValueError: facebook/dinov2-base/model.safetensors is not on this machine"
    )
    assert DINOV2.revision in message and "backbone=FOLDER" in message


def test_a_folder_stands_in_for_the_hub(tmp_path):
    require_backbone("neural-large")
    (tmp_path / FILE).symlink_to(DINOV2.locate())
    method = f"neural-large:backbone={tmp_path}"
    assert build_method(method, IMAGE) == build_method("neural-large", IMAGE)
    done = python(
        f"from skimage import data; print(detect(data.coffee(), {method!r}).sum())",
        HF_HUB_CACHE=str(tmp_path / "empty"),
        HF_HUB_OFFLINE="1",
    )
    assert float(done.stdout) == pytest.approx(detect(PHOTO, "neural-large").sum()), done.stderr


def test_a_folder_with_another_model_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"there is no .*model\.safetensors: save https"):
        build_method("neural-large", IMAGE, backbone=str(tmp_path))
    (tmp_path / FILE).write_bytes(b"cut short")
    with pytest.raises(ValueError, match="damaged or another model"):
        build_method("neural-large", IMAGE, backbone=str(tmp_path))
