"""Training the networks. PyTorch is an extra, so each test imports what needs it."""

from dataclasses import replace
from functools import partial
from itertools import islice

import cv2
import numpy as np
import pytest
from skimage import data

from saliency_tasks import detect
from saliency_tasks.methods.neural import shipped_file
from saliency_tasks.training import augmentation
from saliency_tasks.training.augmentation import augment, make_example
from tests.jobs import picture
from tests.networks import require_backbone, require_pytorch

EXAMPLES = [make_example(image, mask > 0) for image, mask in map(picture, range(6))]


@pytest.fixture
def torch():
    require_pytorch()
    import torch

    torch.set_num_threads(1)
    return torch


def network_of(method, *, from_backbone=False):
    from saliency_tasks.training.designs import DESIGNS

    require_backbone(method, to_rebuild=from_backbone)
    trained = None if from_backbone else shipped_file(method)
    return DESIGNS[method].first_network(trained, backbone=None, seed=0)


def training_of(method, checkpoint, *, epochs, from_backbone=False, device="cpu"):
    from saliency_tasks.training.designs import DESIGNS
    from saliency_tasks.training.loop import Training

    schedule = replace(DESIGNS[method].from_backbone, epochs=epochs, batch=3, sides={0: 64})
    network = network_of(method, from_backbone=from_backbone)
    return Training(network, EXAMPLES, schedule, checkpoint, device=device)


@pytest.mark.parametrize("shape", [(1, 1), (3, 200), (60, 80), (400, 300)])
def test_any_example_gives_square_pictures_of_every_kind(shape):
    image, mask = picture(0, shape)
    example, random = make_example(image, mask > 0), np.random.default_rng(0)
    pictures = [augment(example, 64, random, invent=True) for _ in range(300)]
    kinds = {(a.shape, a.dtype.name, b.shape, b.dtype.name) for a, b in pictures}
    assert kinds == {((64, 64, 3), "uint8", (64, 64), "uint8")}
    assert any(not mask.any() for _, mask in pictures)
    assert any(image.mean() < 25 for image, _ in pictures)


def test_the_mask_follows_the_object(monkeypatch):
    monkeypatch.setattr(augmentation, "_degrade", lambda image, random: image)
    monkeypatch.setattr(augmentation, "_plain", lambda side, _: np.zeros((side, side, 3), np.uint8))
    mask = cv2.ellipse(np.zeros((90, 120), np.uint8), (40, 50), (25, 12), 30, 0, 360, 255, -1)
    example, random = make_example(np.dstack([mask] * 3), mask > 0), np.random.default_rng(0)
    for _ in range(200):
        image, moved = augment(example, 96, random, invent=False)
        covered, drawn = moved > 127, image[..., 0] > 127
        assert covered.any() and (covered & drawn).sum() > 0.9 * (covered | drawn).sum()


@pytest.mark.parametrize("method", ["neural", "neural-large"])
def test_pytorch_takes_up_the_shipped_file_and_gives_its_map(torch, method):
    from saliency_tasks.training.designs import DESIGNS
    from saliency_tasks.training.onnx_file import SHARPNESS

    image = cv2.resize(data.coffee(), (DESIGNS[method].side,) * 2)
    with torch.no_grad():
        logits, _ = network_of(method).eval()(torch.from_numpy(image[None]))
    difference = np.abs((SHARPNESS * logits).sigmoid()[0, 0].numpy() - detect(image, method))
    assert difference.mean() < (0.001 if method == "neural" else 0.01)  # which rounds to 8 bits


@pytest.mark.parametrize("method", ["neural", "neural-large"])
def test_every_trained_weight_learns_from_the_backbone_on(torch, method, tmp_path):
    training = training_of(method, tmp_path / "state.pt", epochs=1.5, from_backbone=True)
    learning = set()
    for name, weight in training.network.named_parameters():
        if weight.requires_grad:
            weight.register_hook(lambda grad, name=name: learning.add(name) if grad.any() else None)
    assert len(list(training.run())) == 3
    trained = {name for name, w in training.network.named_parameters() if w.requires_grad}
    assert all(".se." in name for name in trained - learning)  # a gate may be fully open
    assert trained <= training.network.own_weights().keys()


def test_a_resumed_training_ends_as_an_unbroken_one(torch, tmp_path, monkeypatch):
    monkeypatch.setattr("saliency_tasks.training.loop.CHECKPOINT_SECONDS", 0)
    unbroken = training_of("neural", tmp_path / "unbroken.pt", epochs=2)
    losses = list(unbroken.run())
    first = list(islice(training_of("neural", tmp_path / "broken.pt", epochs=2).run(), 2))
    resumed = training_of("neural", tmp_path / "broken.pt", epochs=2)
    assert first + list(resumed.run()) == losses
    torch.testing.assert_close(
        resumed.network.state_dict(), unbroken.network.state_dict(), rtol=0, atol=0
    )


def test_a_gpu_trains_and_resumes_as_the_processor_does(torch, tmp_path, monkeypatch):
    if not torch.cuda.is_available():
        pytest.skip("PyTorch finds no GPU")
    monkeypatch.setattr("saliency_tasks.training.loop.CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr("saliency_tasks.training.loop._has_bfloat16", lambda device: False)
    expected = list(training_of("neural", tmp_path / "cpu.pt", epochs=6).run())
    on_gpu = partial(training_of, "neural", tmp_path / "gpu.pt", epochs=6, device="cuda")
    losses = [*islice(on_gpu().run(), 6), *on_gpu().run()]
    np.testing.assert_allclose(losses, expected, rtol=0.15)


def test_integer_training_has_nearly_the_true_values_and_gradients(torch):
    from saliency_tasks.training.projection import Projection

    torch.manual_seed(0)
    layer = Projection(64, 96, adapted=True)
    layer.levels.random_(-63, 64)
    layer.steps.uniform_(0.001, 0.005)
    tokens = (torch.randn(2, 20, 64) * torch.logspace(-2, 2, 20)[:, None]).requires_grad_()
    towards = torch.randn(2, 20, 96)

    def value_and_gradient():
        result = layer(tokens)
        return result, *torch.autograd.grad((result * towards).sum(), tokens)

    exact = value_and_gradient()
    layer.in_integers = True
    for rounded, true in zip(value_and_gradient(), exact, strict=True):
        error = (rounded - true).norm(dim=2) / true.norm(dim=2)
        assert 0 < error.max() < 0.03
