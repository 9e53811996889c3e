"""PyTorch modules and their checkpoints, with no wrapper."""

import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit

from flows.settings import make_job
from saliency_tasks import detect
from saliency_tasks.detection import IMAGE
from saliency_tasks.registry import build_method

torch = pytest.importorskip("torch")

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8)
GREEN = expit((PIXELS[..., 1] / 255 - 0.456) / 0.224)
WEIGHTS = {"mix.weight": torch.tensor([0.0, 1, 0]).reshape(1, 3, 1, 1)}
SOURCE = """
import torch

class Net(torch.nn.Module):
    def __init__(self, most=99):
        super().__init__()
        self.mix, self.most = torch.nn.Conv2d(3, 1, 1, bias=False), most
        self.drop = torch.nn.Dropout()

    def forward(self, x):
        if len(x) > self.most:
            raise torch.OutOfMemoryError("CUDA out of memory")
        logits = self.drop(self.mix(x))
        return [logits, {"count": logits * 0 + len(x) / 255}], None

def make(pretrained=False):
    return Net()

net = Net()

def parallel():
    return torch.nn.DataParallel(Net())

class Versioned(Net):
    _version = 2

    def _load_from_state_dict(self, weights, prefix, about, *rest):
        if about.get("version", 1) < 2:
            weights[f"{prefix}mix.weight"] *= -1
        super()._load_from_state_dict(weights, prefix, about, *rest)

def scripted(weights):
    return torch.jit.load(weights)
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(SOURCE)
    torch.save(WEIGHTS, "green.pth")


@pytest.mark.parametrize("name", ["Net", "make", "net", "parallel"])
def test_a_class_a_function_that_makes_one_or_an_instance(name):
    found = detect(PIXELS, f"mine.py:{name}:weights=green.pth,activation=sigmoid")
    assert found == pytest.approx(GREEN, abs=0.51 / 255)


def test_checkpoints_as_trainings_save_them():
    from safetensors.torch import save_file

    wrapped = {f"module._orig_mod.{name}": tensor for name, tensor in WEIGHTS.items()}
    torch.save({"epoch": 3, "model": wrapped, "optimizer": {"lr": 0.1}}, "training.ckpt")
    save_file(WEIGHTS, "green.safetensors")
    for file in ("training.ckpt", "green.safetensors"):
        found = detect(PIXELS, "mine.py:Net", weights=file, activation="sigmoid")
        assert found == pytest.approx(GREEN, abs=0.51 / 255)


@pytest.mark.parametrize("wrap", [lambda module: module, torch.nn.DataParallel])
def test_a_checkpoint_keeps_the_versions_of_its_layers(wrap):
    module = runpy.run_path("mine.py")["Versioned"]()
    module.mix.weight.data = WEIGHTS["mix.weight"]
    torch.save(wrap(module).state_dict(), "new.pth")
    found = detect(PIXELS, "mine.py:Versioned:weights=new.pth,activation=sigmoid")
    assert found == pytest.approx(GREEN, abs=0.51 / 255)


def test_a_compiled_module_is_a_module():
    Path("fast.py").write_text(f"{SOURCE}net = torch.compile(net, backend='eager')")
    with torch.compiler.set_stance("force_eager"):
        found = detect(PIXELS, "fast.py:net:weights=green.pth,activation=sigmoid")
    assert found == pytest.approx(GREEN, abs=0.51 / 255)


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_torchscript_is_loaded_by_a_function():
    layer = torch.nn.Conv2d(3, 1, 1, bias=False)
    layer.weight.data = WEIGHTS["mix.weight"]
    torch.jit.trace(layer, torch.zeros(1, 3, 2, 2)).save("traced.pt")
    with pytest.raises(ValueError, match=r"returns torch\.jit\.load"):
        detect(PIXELS, "mine.py:Net:weights=traced.pt")
    found = detect(PIXELS, "mine.py:scripted:weights=traced.pt,activation=sigmoid")
    assert found == pytest.approx(GREEN, abs=0.51 / 255)


def test_a_checkpoint_runs_no_code_and_must_fit():
    class Active:
        def __reduce__(self):
            return os.mkdir, ("ran",)

    torch.save({"model": WEIGHTS, "extra": Active()}, "active.pth")
    with pytest.raises(ValueError, match="could run code"):
        detect(PIXELS, "mine.py:Net:weights=active.pth")
    assert not Path("ran").exists()
    torch.save({"other.weight": WEIGHTS["mix.weight"]}, "other.pth")
    with pytest.raises(ValueError, match=r"Missing key.*mix\.weight"):
        detect(PIXELS, "mine.py:Net:weights=other.pth")
    with pytest.raises(ValueError, match="did you mean 'activation'"):
        detect(PIXELS, "mine.py:Net:activaton=sigmoid")


def test_a_live_module_is_left_as_it_is_and_known_by_its_weights():
    first, second = (runpy.run_path("mine.py", run_name="cell")["net"] for _ in range(2))
    first.load_state_dict(WEIGHTS)
    assert build_method(first, IMAGE) != build_method(second, IMAGE)
    second.load_state_dict(WEIGHTS)
    assert build_method(first, IMAGE) == build_method(second, IMAGE)
    assert detect(PIXELS, first, activation="sigmoid") == pytest.approx(GREEN, abs=0.51 / 255)
    assert first.training


def test_images_of_one_size_share_a_batch_that_halves_until_it_fits():
    stage = build_method("mine.py:Net:most=5,output=-1", IMAGE)
    images = [[PIXELS], [PIXELS[:3]]] * 2 + [[PIXELS]] * 14
    assert [each[0, 0] for each in stage.for_each(images)] == [4, 2, 4, 2, *[4] * 14]


def test_a_pattern_gives_a_method_for_each_checkpoint():
    Path("ckpt[1]").mkdir()
    for epoch in (10, 2):
        torch.save(WEIGHTS, f"ckpt[1]/epoch{epoch}.pth")
    methods = ["mine.py:Net:weights=ckpt[1]/*.pth"]
    methods.append({"method": "mine.py:Net", "name": "ours", "weights": "*/epoch?.pth"})
    names = [spec.name for spec in make_job("data", methods=methods).methods]
    assert names == ["Net-weights=epoch2", "Net-weights=epoch10", "ours-epoch2"]
    with pytest.raises(ValueError, match="no file matches weights="):
        make_job("data", methods="mine.py:Net:weights=none/*.pth")
