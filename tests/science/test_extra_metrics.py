"""The metrics that are computed when asked for, and the traits of an image."""

from importlib import import_module

import cv2
import numpy as np
import pytest
from skimage.morphology import skeletonize

from saliency_tasks import score
from saliency_tasks.metrics import EXTRA_METRICS
from saliency_tasks.metrics.bits import Bits
from saliency_tasks.metrics.skeleton import skeleton
from saliency_tasks.metrics.traits import brightness, object_traits

pytest.importorskip("py_sod_metrics")  # not in the extra from Python 3.14
REFERENCES = import_module("benchmarks.reference_metrics").REFERENCES

# Widths around those of a word, and sizes at which the bands have several radii.
SHAPES = [(1, 1), (1, 70), (90, 2), (30, 63), (41, 64), (64, 65), (50, 128), (300, 700), (900, 9)]


def random_pair(seed, shape):
    """Blobs or specks with holes, which may touch the edges, and a map of any range."""
    random = np.random.default_rng(seed)
    grain = random.uniform(0.3, 9)
    field, noise = (cv2.GaussianBlur(random.random(shape), (0, 0), grain) for _ in range(2))
    mask = field > np.quantile(field, random.uniform(0.2, 0.9))
    values = field + random.uniform(0, 2) * noise
    ends = (0, 255) if seed % 2 else sorted(random.choice(256, 2, replace=False))
    return np.interp(values, (values.min(), values.max()), ends).astype(np.uint8), mask


def assert_equals_references(saliency, mask, metrics=EXTRA_METRICS):
    ours = score(saliency, mask, metrics=metrics)
    expected = {name: REFERENCES[name](saliency, mask) for name in metrics}
    assert {name: ours[name] for name in metrics} == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize("seed", range(54))
def test_they_equal_their_references(seed):
    assert_equals_references(*random_pair(seed, SHAPES[seed % len(SHAPES)]))


def test_a_rim_may_be_deeper_than_a_word():
    mask = np.pad(np.ones((300, 5200), bool), ((0, 20), (70, 131)))
    saliency = np.roll(mask, (9, -100), (0, 1)) * np.uint8(200)
    assert_equals_references(saliency, mask, ["boundary_iou"])


@pytest.mark.parametrize("fill", [False, True])
@pytest.mark.parametrize("level", [None, 0, 127, 128])
def test_empty_and_full_masks_and_flat_maps(fill, level):
    saliency, mask = random_pair(1, (40, 50))
    saliency = saliency if level is None else np.full_like(saliency, level)
    assert_equals_references(saliency, np.full_like(mask, fill))


def test_the_middle_level_falls_as_in_pysodmetrics():
    for low in range(0, 250, 3):
        saliency = np.array([[low, low + 3, low + 6]], np.uint8)
        assert_equals_references(saliency, np.array([[False, True, True]]), ["iou"])


def test_the_skeleton_is_scikit_images():
    random = np.random.default_rng(0)
    for share in (0.3, 0.5, 0.7, 0.9):  # which show every neighbourhood many times
        mask = random.random((150, 150)) < share
        np.testing.assert_equal(skeleton(Bits.of(mask)).pixels(), skeletonize(mask))


def test_they_are_computed_only_when_asked_for():
    saliency, mask = random_pair(3, (40, 50))
    assert score(saliency, mask, metrics="mae, HCE").keys() - score(saliency, mask).keys() == {
        "hce"
    }
    with pytest.raises(ValueError, match="did you mean 'boundary_iou'"):
        score(saliency, mask, metrics=["boundary-iou"])


def test_a_faint_map_is_empty_unless_it_is_stretched():
    mask = np.pad(np.ones((9, 9), bool), 5)
    assert score(0.4 * mask, mask, metrics="dice")["dice"] == 1
    assert score(0.4 * mask, mask, metrics="dice", stretch=False)["dice"] == 0


def test_traits():
    mask = np.zeros((100, 200), bool)
    np.testing.assert_equal(object_traits(mask), [0, np.nan])
    mask[:50, :100] = True
    assert object_traits(mask).tolist() == [1, 0.5]
    mask[51:, 100:] = mask[0, -1] = True
    assert object_traits(mask) == pytest.approx([2, 0], abs=0.01)
    assert brightness(np.full((4, 4, 3), (255, 0, 0), np.uint8)) == pytest.approx(0.299)
