import numpy as np
import pytest
from scipy.spatial.distance import pdist

from benchmarks.reference_ocltp import first_axis
from saliency_tasks.fastmap import fastmap, fastmap_each


@pytest.mark.parametrize("features", [3, 4, 75, 675])
def test_each_axis_projects_what_the_earlier_ones_leave(features):
    points = np.random.default_rng(features).random((60, features))
    for axis in fastmap(points, 3).T:
        expected = first_axis(points)
        np.testing.assert_allclose(axis, expected, atol=1e-4)
        direction = points[expected.argmax()] - points[np.abs(expected).argmin()]
        points = points - np.outer(expected, direction / np.linalg.norm(direction))


@pytest.mark.parametrize("rank", [1, 2, 5])
def test_as_many_axes_as_the_rank_keep_every_distance(rank):
    random = np.random.default_rng(rank)
    points = random.normal(size=(40, rank)) @ random.normal(size=(rank, 12))
    embedded = fastmap(points, rank + 2)
    np.testing.assert_allclose(pdist(embedded), pdist(points), atol=1e-3)
    assert not embedded[:, rank:].any()


@pytest.mark.parametrize("count", [1, 5])
def test_equal_points_lie_at_the_origin(count):
    np.testing.assert_array_equal(fastmap(np.ones((count, 3)), 2), np.zeros((count, 2)))


def test_feature_sets_are_embedded_independently():
    points = np.random.default_rng(0).random((30, 4, 7))
    for part, axes in enumerate(fastmap_each(points, 2)):
        np.testing.assert_array_equal(axes.T, fastmap(points[:, part], 2))


@pytest.mark.parametrize(("shape", "dimensions"), [((0, 3), 1), ((5,), 1), ((5, 3), 0)])
def test_bad_shapes_are_refused(shape, dimensions):
    with pytest.raises(ValueError, match="FastMap needs"):
        fastmap(np.zeros(shape), dimensions)
