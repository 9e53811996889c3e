import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import ndimage
from skimage import data, measure, segmentation

from saliency_tasks.superpixels.felzenszwalb import felzenszwalb
from saliency_tasks.superpixels.forest import number_sets, singletons
from saliency_tasks.superpixels.hierarchy import holds_square, merge_by_scale, touching_pairs
from saliency_tasks.superpixels.smoothing import smooth_on_graph
from saliency_tasks.superpixels.watershed import gradient_energy, watershed

SHAPES = [(1, 1), (1, 40), (40, 1), (2, 2), (37, 53)]


def blotches(shape, seed=0):
    noise = np.random.default_rng(seed).normal(0, 100, (*shape, 3))
    return ndimage.gaussian_filter(noise, (2, 2, 0)).astype(np.float32)


def assert_same_partition(ours, theirs):
    pairs = set(zip(ours.ravel(), theirs.ravel(), strict=True))
    assert len(pairs) == len(np.unique(ours)) == len(np.unique(theirs)) == ours.max() + 1


def fits_square(region, side):
    return sliding_window_view(region, (side, side)).all(axis=(2, 3)).any()


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("scale", "min_size"), [(5, 1), (20, 10), (50, 50)])
def test_felzenszwalb_equals_scikit_image(shape, scale, min_size):
    colours = blotches(shape)
    ours = felzenszwalb(colours, scale=scale, sigma=0.5, min_size=min_size)
    # scikit-image divides its scale by 255.
    assert_same_partition(ours, segmentation.felzenszwalb(colours, 255 * scale, 0.5, min_size))


@pytest.mark.parametrize("shape", SHAPES)
def test_watershed_follows_the_steepest_descent(shape):
    relief = blotches(shape)[..., 0]
    ends = np.empty(shape, int)
    for start in np.ndindex(shape):
        here, lowest = None, start
        while lowest != here:
            here = y, x = lowest
            around = [(y + i - 1, x + j - 1) for i, j in np.ndindex(3, 3)]
            inside = [(i, j) for i, j in around if 0 <= i < shape[0] and 0 <= j < shape[1]]
            lowest = min(inside, key=relief.__getitem__)
        ends[start] = np.ravel_multi_index(here, shape)
    assert_same_partition(watershed(relief), ends)


def test_watershed_keeps_plateaus_whole_and_parts_them_at_the_step():
    colours = np.zeros((10, 20, 3), np.float32)
    colours[:, 12:, 2] = 9
    np.testing.assert_array_equal(watershed(gradient_energy(colours)), colours[..., 2] > 0)


def test_too_many_regions_for_the_labels_are_refused():
    assert number_sets(singletons(65536))[-1] == 65535
    with pytest.raises(ValueError, match="more than 65536 regions"):
        number_sets(singletons(65537))


@pytest.mark.parametrize("side", [1, 2, 3, 5, 8])
def test_squares_are_found_exactly_where_they_fit(side):
    labels = felzenszwalb(blotches((60, 71)), scale=20, sigma=0.5, min_size=1)
    expected = [fits_square(labels == label, side) for label in range(labels.max() + 1)]
    assert any(expected)
    assert holds_square(labels, side).tolist() == expected


@pytest.mark.parametrize("shape", SHAPES)
def test_touching_pairs_are_listed_once(shape):
    labels = watershed(blotches(shape)[..., 0])
    expected = {
        tuple(sorted(pair))
        for grid in (labels, labels.T)
        for pair in zip(grid[1:].ravel(), grid[:-1].ravel(), strict=True)
        if pair[0] != pair[1]
    }
    assert sorted(tuple(sorted(pair)) for pair in touching_pairs(labels)) == sorted(expected)


def test_layers_nest_and_hold_their_scale():
    colours = data.astronaut()[::6, ::5].astype(np.float32)
    below, scales = watershed(gradient_energy(colours)), (3, 7, 15)
    for layer, scale in zip(merge_by_scale(below, colours, scales), scales, strict=True):
        assert 1 < len(layer.areas) <= below.max()
        np.testing.assert_array_equal(layer.holders[below], layer.labels)
        np.testing.assert_array_equal(layer.neighbours, touching_pairs(layer.labels))
        assert_same_partition(layer.labels, measure.label(layer.labels, background=-1))
        for label, (area, colour) in enumerate(zip(layer.areas, layer.colours, strict=True)):
            region = layer.labels == label
            assert fits_square(region, scale)
            assert area == region.sum()
            np.testing.assert_allclose(colour, colours[region].mean(axis=0, dtype=float))
        below = layer.labels


@pytest.mark.parametrize(("grey", "holders"), [(40, [0, 0, 1]), (60, [0, 1, 1])])
def test_a_thin_stripe_joins_the_nearer_colour_however_long_it_is(grey, holders):
    labels = np.tile(np.repeat(np.arange(3, dtype=np.uint16), [6, 2, 6]), (100, 1))
    colours = np.repeat(np.float32([0, grey, 100])[labels][..., None], 3, axis=2)
    (layer,) = merge_by_scale(labels, colours, [3])
    assert layer.holders.tolist() == holders


@pytest.mark.parametrize("pairs", [0, 30, 200])
def test_smoothing_equals_a_dense_solve(pairs):
    rng = np.random.default_rng(pairs)
    targets, strengths = rng.random(40), 16 * rng.random(pairs)
    edges = np.array([rng.choice(40, 2, replace=False) for _ in strengths], int).reshape(-1, 2)
    differences = np.eye(40)[edges[:, 0]] - np.eye(40)[edges[:, 1]]
    expected = np.linalg.solve(np.eye(40) + differences.T * strengths @ differences, targets)
    np.testing.assert_allclose(smooth_on_graph(targets, edges, strengths), expected, atol=1e-3)
