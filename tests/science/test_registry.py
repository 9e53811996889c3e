import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from saliency_tasks import detect
from saliency_tasks.detection import IMAGE
from saliency_tasks.methods.combine import main_axis, mean, product
from saliency_tasks.registry import (
    build_method,
    method_label,
    method_parameters,
    parse_method,
    with_paths_from,
)


def recipe(method, **params):
    return build_method(method, IMAGE, **params).recipe


@pytest.mark.parametrize(
    ("text", "method", "params", "label"),
    [
        ("ocltp", "ocltp", {}, "ocltp"),
        (
            "ocltp:superpixels=50, spaces = rgb+lab",
            "ocltp",
            {"superpixels": "50", "spaces": "rgb+lab"},
            "ocltp-spaces=rgb+lab-superpixels=50",
        ),
        ("mine.py:predict", "mine.py:predict", {}, "predict"),
        (r"C:\a b\mine.py:go:k=a/b", r"C:\a b\mine.py:go", {"k": "a/b"}, "go-k=a_b"),
        ("pkg.module:predict", "pkg.module:predict", {}, "predict"),
        ("lr=3/net.onnx:size=320", "lr=3/net.onnx", {"size": "320"}, "net"),
        ("w/my-weights.npz", "fused", {"weights": "w/my-weights.npz"}, "my-weights"),
        ("mean:of=rc+w/a.npz", "mean", {"of": "rc+w/a.npz"}, "mean-of=rc+a"),
    ],
)
def test_text_is_parsed_and_labelled(text, method, params, label):
    assert parse_method(text) == (method, params)
    assert method_label(method, params) == label


def test_labels_are_short_and_distinct():
    assert method_label(partial(mean), {}) == "mean"
    assert method_label(lambda image: image, {}) == "lambda"
    first, second = (method_label("a.py:f", {"note": "x" * 300 + end}) for end in "ab")
    assert first != second
    assert len(first) <= 80


def test_equal_settings_give_equal_recipes():
    assert recipe("ocltp:superpixels=50") == recipe("ocltp", superpixels=50.0) != recipe("ocltp")
    assert recipe("ocltp:superpixels=100") == recipe("ocltp")
    assert recipe("ocltp:spaces=rgb+lab") == recipe("ocltp", spaces=["rgb", "lab"])
    assert recipe("ocltp.hsl") == recipe("ocltp:spaces=hsl") == recipe("ocltp", spaces=("hsl",))
    assert recipe("rc:form=2011") == recipe("rc", form=2011) != recipe("rc")
    assert recipe("mean:of=ft+lc") == recipe("mean", of=["lc", "ft"]) != recipe("product:of=ft+lc")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("oclpt", "did you mean 'ocltp'"),
        ("ocltp:superpixel=3", "did you mean 'superpixels'"),
        ("ocltp:superpixels=0", "superpixels cannot be '0': .* greater than"),
        ("ocltp:spaces=rgb+xyz", "input should be 'rgb'"),
        ("ocltp:bins=3,bins=4", "sets bins twice"),
        ("ocltp:50", "name=value"),
        ("ocltp.rgb:spaces=lab", "no parameter 'spaces'"),
        ("centre:sigma=nan", "finite"),
        ("mean", "needs the parameter 'of'"),
        ("mean:of=ft", "at least 2"),
        ("mean:of=ft+lcc", "did you mean 'lc'"),
    ],
)
def test_a_mistake_is_one_line_that_says_what_is_right(text, message):
    with pytest.raises(ValueError, match=message) as error:
        recipe(text)
    assert "\n" not in str(error.value)


def test_parameters_are_listed_with_their_defaults():
    assert method_parameters("ocltp")["superpixels"] == 100
    assert "spaces" not in method_parameters("ocltp.rgb")
    assert method_parameters("mean") == {"of": ...}


def test_paths_are_taken_from_the_job_files_folder(tmp_path):
    anchored = partial(with_paths_from, tmp_path / "jobs")
    assert anchored("ocltp", {"bins": 9}) == ("ocltp", {"bins": 9})
    assert anchored("pkg.mine:go", {}) == ("pkg.mine:go", {})
    assert anchored("../mine.py:go", {"weights": "w.npy"}) == (
        f"{tmp_path}/mine.py:go",
        {"weights": f"{tmp_path}/jobs/w.npy"},
    )
    members = ["rc", f"{tmp_path}/jobs/n.onnx:size=8", f"fused:weights={tmp_path}/jobs/w.npz"]
    assert anchored("mean:of=rc+n.onnx:size=8+w.npz", {}) == ("mean", {"of": members})


def test_settings_are_read_without_the_heavy_libraries():
    script = """
import sys
from saliency_tasks import lighting, registry
registry.list_methods(), lighting.Light("gamma", 2)
assert not {"numba", "cv2", "pydantic"} & sys.modules.keys()
registry.build_method("centre", registry.Stage("image"))
assert "pydantic" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_combination_reads_its_members_own_stages():
    members = {build_method(method, IMAGE) for method in ("ft", "ocltp:superpixels=50")}
    assert set(build_method("fastmap:of=ft+ocltp:superpixels=50", IMAGE).inputs) == members


def test_combinations_have_their_evident_values():
    first, second = np.uint8([[0, 255, 255, 51]]), np.uint8([[0, 255, 51, 51]])
    assert mean(first, second).tolist() == [[0, 255, 153, 51]]
    assert product(first, second).tolist() == [[0, 255, 51, 10]]
    assert main_axis(first, second).tolist() == [[0, 255, 153, 51]]
    assert main_axis(first[:, ::-1], second[:, ::-1]).tolist() == [[51, 153, 255, 0]]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("how", ["mean", "product", "fastmap"])
def test_a_combination_of_flat_maps_is_empty(how):
    saliency = detect(np.zeros((1, 1, 3), np.uint8), how, of=["ft", lambda image: image[..., 0]])
    assert saliency.tolist() == [[0]]
