"""Training the fused method: its examples, its gradient and what it learns."""

import cv2
import numpy as np
import pytest

from saliency_tasks import score
from saliency_tasks.lighting import apply_light
from saliency_tasks.methods.fused import predict
from saliency_tasks.methods.fused.cues import CUES, DISTANCES
from saliency_tasks.methods.fused.network import forward
from saliency_tasks.methods.fused.regions import ROWS
from saliency_tasks.methods.fused.training import COPIES, train
from saliency_tasks.methods.fused.training.examples import make_example, unpack
from saliency_tasks.methods.fused.training.gradient import backward, loss
from saliency_tasks.methods.fused.training.optimiser import orthogonalised
from saliency_tasks.methods.fused.weights import Sizes, decode, read
from saliency_tasks.training.spool import SpooledArrays

pytestmark = pytest.mark.filterwarnings("error")


def two_discs(seed):
    """A red disc and a green one, of which only the red is wanted."""
    random = np.random.default_rng(seed)
    image = random.integers(100, 130, (90, 120, 3), dtype=np.uint8)
    red, green = ((int(x), int(random.integers(25, 65))) for x in random.permutation([35, 85]))
    cv2.circle(image, red, 18, (220, 30, 30), -1)
    cv2.circle(image, green, 18, (60, 170, 60), -1)
    return image, cv2.circle(np.zeros((90, 120), np.uint8), red, 18, 1, -1) > 0


def fit(examples, **options):
    return train(examples, **{"seed": 0, "epochs": 1, "log": print, **options})


@pytest.fixture(scope="module")
def examples():
    return [
        [make_example(apply_light(image, light), mask, mirrored=m) for light, m in COPIES[:4]]
        for image, mask in map(two_discs, range(12))
    ]


def test_the_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    shapes = Sizes(blocks=2, width=6, hidden=7, heads=3, message=2).shapes()
    weights = {name: random.normal(0, 0.3, shape) for name, shape in shapes.items()}
    cues, truth = random.normal(size=(CUES, 9)), random.random(9)
    distances = 0.3 * random.random((len(DISTANCES), 9, 9)) * (1 - np.eye(9))
    area = random.dirichlet(np.ones(9))

    def loss_at(name, change):
        moved = weights | {name: weights[name] + change}
        return loss(forward(moved, cues, distances).logits, truth, area)[0]

    trace = forward(weights, cues, distances)
    gradient = backward(weights, distances, trace, loss(trace.logits, truth, area)[1])
    assert set(gradient) == set(weights) - {"cue_mean", "cue_scale"}
    for name, slope in gradient.items():
        change = random.normal(0, 1e-6, slope.shape)
        expected = (loss_at(name, change) - loss_at(name, -change)) / 2
        assert np.vdot(slope, change) == pytest.approx(expected, rel=1e-4), name


@pytest.mark.parametrize("shape", [(8, 20), (3, 20, 8)])
def test_orthogonalising_evens_out_the_singular_values(shape):
    matrices = 100 * np.random.default_rng(0).normal(size=shape)
    assert np.abs(np.linalg.svdvals(orthogonalised(matrices)) - 1).max() < 0.35


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("mask_size", [(120, 90), (300, 200)])
def test_the_truth_lies_on_the_object(mirrored, mask_size):
    image, mask = two_discs(0)
    side = np.sign(np.nonzero(mask)[1].mean() - 60)
    mask = cv2.resize(mask.astype(np.uint8), mask_size) > 0
    regions, truth = unpack(make_example(image, mask, mirrored=mirrored))
    redness = regions.table[ROWS["colour"]][1]
    assert np.corrcoef(truth, redness > 2)[0, 1] > 0.9
    assert np.sign(truth @ regions.table[ROWS["position"]][1]) == (-side if mirrored else side)


def test_a_few_images_teach_another_idea_of_salience(examples):
    fitted = fit(examples, epochs=12)
    for image, mask in map(two_discs, range(100, 103)):
        assert score(predict(image, weights=fitted), mask)["adaptive_iou"] > 0.8
        assert score(predict(image, weights=read(None)), mask)["adaptive_iou"] < 0.6


def test_the_seed_decides_the_bytes(examples):
    assert fit(examples[:2]) == fit(examples[:2]) != fit(examples[:2], seed=1)


def test_spooled_examples_train_to_the_same_bytes_in_whatever_order_they_came(examples, tmp_path):
    with (tmp_path / "spool").open("w+b") as file:
        spooled = [SpooledArrays(file) for _ in range(3)]
        for image, copy in np.random.default_rng(0).permutation(list(np.ndindex(3, 4))):
            spooled[image][copy] = examples[image][copy]
        assert fit(spooled) == fit(examples[:3])


def test_degenerate_examples_give_usable_weights():
    images = [np.zeros((1, 1, 3), np.uint8), np.full((3, 500, 3), 255, np.uint8)]
    masks = [np.zeros((1, 1), bool), np.ones((2, 2), bool)]
    examples = [[make_example(*pair, mirrored=True)] for pair in zip(images, masks, strict=True)]
    fitted = fit(examples, epochs=3)
    assert decode(fitted)["cue_scale"].max() <= 20
    assert predict(two_discs(0)[0], weights=fitted).shape == (90, 120)


def test_nothing_to_do_is_refused(examples):
    with pytest.raises(ValueError, match="nothing to train on"):
        fit([])
    with pytest.raises(ValueError, match="at least one epoch"):
        fit(examples, epochs=0)
