import numpy as np
import pytest
from scipy import ndimage
from scipy.sparse.csgraph import shortest_path
from scipy.spatial.distance import cdist
from skimage import color, data, measure

from benchmarks.ocltp import achievable_accuracy
from benchmarks.timing import reference_slico
from saliency_tasks import superpixels as sp
from saliency_tasks.superpixels import clustering
from saliency_tasks.superpixels.connectivity import connect

PHOTO = np.ascontiguousarray(data.astronaut()[:400:2, ::2])
SHAPES = [(1, 1), (1, 2), (2, 1), (1, 512), (512, 1), (3, 500), (7, 9), (97, 64)]


def pieces(labels):
    return measure.label(labels, background=-1, connectivity=1) - 1


def assert_connected_and_numbered(labels):
    assert labels.dtype == np.uint16
    np.testing.assert_array_equal(labels, pieces(labels.astype(int)))


@pytest.fixture(scope="module")
def labels():
    return sp.slico(PHOTO, count=60)


@pytest.mark.parametrize("count", [2, 50, 100, 200, 2000])
def test_a_photograph_gets_about_as_many_as_asked(count):
    labels = sp.slico(PHOTO, count=count)
    assert_connected_and_numbered(labels)
    assert sp.region_count(labels) == pytest.approx(count, rel=0.15, abs=1)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("count", [1, 100, 2000])
@pytest.mark.parametrize("levels", [1, 256])
def test_any_size_is_segmented(shape, count, levels):
    image = np.random.default_rng(0).integers(levels, size=(*shape, 3), dtype=np.uint8)
    labels = sp.slico(image, count=count)
    assert labels.shape == shape
    assert_connected_and_numbered(labels)


def test_a_flat_image_becomes_a_grid():
    labels = sp.slico(np.full((90, 120, 3), 77, np.uint8), count=12)
    np.testing.assert_array_equal(labels, np.arange(12).reshape(3, 4).repeat(30, 0).repeat(30, 1))


def test_outlines_are_followed_as_well_as_by_scikit_image():
    horse = ~data.horse()
    image = np.where(horse[..., None], data.coffee()[:328, :400], data.astronaut()[:328, :400])
    ours = achievable_accuracy(sp.slico(image, count=100), horse)
    assert ours >= achievable_accuracy(reference_slico(image), horse) - 0.003


def test_one_round_of_clustering_equals_a_plain_one():
    random = np.random.default_rng(0)
    planes = random.integers(256, size=(3, 30, 40), dtype=np.uint8)
    centres = np.float32(random.random((9, 6)) * (255, 255, 255, 1, 1, 9000) + (0, 0, 0, 0, 0, 100))
    pixels = np.vstack([planes, (np.indices((30, 40)) + 0.5) / [[[30]], [[40]]]]).reshape(5, -1).T
    colour = cdist(pixels[:, :3], centres[:, :3], "sqeuclidean", w=[2.55**-2, 1, 1])
    distances = colour / centres[:, 5] + cdist(pixels[:, 3:], centres[:, 3:5], "sqeuclidean")

    labels = clustering._nearest_centres(planes, centres, 1, 1)
    np.testing.assert_array_equal(labels.ravel(), distances.argmin(axis=1))

    expected = centres.copy()
    for label in np.unique(labels):
        members = labels.ravel() == label
        expected[label] = *pixels[members].mean(0), max(centres[label, 5], *colour[members, label])
    clustering._widen_spreads(planes, labels, centres)
    clustering._move_centres(planes, labels, centres, np.zeros(centres.shape, np.int64))
    np.testing.assert_allclose(centres, expected, rtol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_pieces_are_split_and_small_ones_absorbed(seed):
    random = np.random.default_rng(seed)
    for shape in random.integers(1, 14, size=(20, 2)):
        clusters = random.integers(random.integers(1, 5), size=shape, dtype=np.uint16)
        split = connect(clusters, least_area=0)
        np.testing.assert_array_equal(split, pieces(clusters.astype(int)))

        least = int(random.integers(2, 20))
        merged = connect(clusters, least_area=least)
        assert_connected_and_numbered(merged)
        assert np.bincount(merged.ravel()).min() >= min(least, merged.size)
        assert len(set(zip(split.flat, merged.flat, strict=True))) == split.max() + 1


def test_region_statistics_equal_scipys(labels):
    index = np.unique(labels)
    centres = ndimage.center_of_mass(np.ones(labels.shape), labels, index)
    means = np.transpose([ndimage.mean(PHOTO[..., c], labels, index) for c in range(3)])
    np.testing.assert_array_equal(sp.region_areas(labels), np.bincount(labels.ravel()))
    np.testing.assert_allclose(sp.region_centroids(labels), np.add(centres, 0.5) / labels.shape)
    np.testing.assert_allclose(sp.region_means(labels, PHOTO), means)
    np.testing.assert_allclose(sp.region_means(labels, PHOTO[..., 1]), means[:, 1])


def test_colour_distances_are_in_lab_units(labels):
    means = sp.region_means(labels, color.rgb2lab(PHOTO))
    np.testing.assert_allclose(sp.colour_distances(labels, PHOTO), cdist(means, means), atol=0.5)


def test_a_small_graph():
    labels = np.array([[0, 0, 1], [2, 3, 1], [2, 4, 4]], np.uint16)
    neighbours = [np.flatnonzero(row).tolist() for row in sp.adjacency(labels)]
    sides = [np.flatnonzero(row).tolist() for row in sp.border_regions(labels)]
    assert neighbours == [[1, 2, 3], [0, 3, 4], [0, 3, 4], [0, 1, 2, 4], [1, 2, 3]]
    assert sides == [[0, 1], [2, 4], [0, 2], [1, 4]]
    assert sp.region_means(labels, np.arange(9).reshape(3, 3)).tolist() == [0.5, 3.5, 4.5, 4, 7.5]
    assert sp.paint_map(labels, np.array([2.0, 3, 4, 5, 7]))[1].tolist() == [102, 153, 51]


def test_widening_a_chain_adds_second_neighbours_and_joins_its_ends():
    chain = sp.adjacency(np.arange(6, dtype=np.uint16)[None])
    edges = sp.widen(chain, np.array([1, 0, 0, 0, 0, 1], bool))
    assert np.flatnonzero(edges[0]).tolist() == [1, 2, 5]
    assert np.flatnonzero(edges[3]).tolist() == [1, 2, 4, 5]


def test_geodesic_distances_equal_scipys(labels):
    points = sp.region_centroids(labels)
    lengths, edges = sp.pairwise_distances(points), sp.adjacency(labels)
    edges[5] = edges[:, 5] = False
    np.testing.assert_allclose(lengths, cdist(points, points), atol=1e-6)
    np.testing.assert_allclose(
        sp.geodesic_distances(edges, lengths), shortest_path(edges * lengths), rtol=1e-5
    )


def test_bad_arguments_are_refused(labels):
    with pytest.raises(ValueError, match="1 to 2000 superpixels"):
        sp.slico(PHOTO, count=0)
    with pytest.raises(ValueError, match="do not fit"):
        sp.region_means(labels, PHOTO[1:])
