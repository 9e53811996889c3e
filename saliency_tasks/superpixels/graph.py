"""The graph whose nodes are regions, as dense (n, n) matrices."""

import numpy as np

from saliency_tasks.arrays import Array, Image, read_only
from saliency_tasks.colour import LAB_PER_LEVEL, to_planes
from saliency_tasks.kernel import kernel
from saliency_tasks.superpixels.paths import best_paths
from saliency_tasks.superpixels.regions import region_count, region_means


def adjacency(labels: Array) -> Array:
    """Which regions share a pixel edge: symmetric bool (n, n), false on the diagonal."""
    count = region_count(labels)
    touching = np.zeros((count, count), bool)
    _mark_touching(read_only(labels), touching)
    return touching | touching.T


def border_regions(labels: Array) -> Array:
    """Which regions touch the top, bottom, left and right of the image, as bool (4, n)."""
    touching = np.zeros((4, region_count(labels)), bool)
    for side, edge in enumerate((labels[0], labels[-1], labels[:, 0], labels[:, -1])):
        touching[side, edge] = True
    return touching


def widen(touching: Array, on_border: Array) -> Array:
    """Add edges to the neighbours' neighbours, and between all regions on the border."""
    steps = touching.astype(np.float32)
    edges = touching | (steps @ steps > 0) | np.outer(on_border, on_border)
    np.fill_diagonal(edges, False)
    return edges


def colour_distances(labels: Array, image: Image) -> Array:
    """The CIE Lab distances between the regions' mean colours, as float32 (n, n)."""
    colours = region_means(labels, np.moveaxis(to_planes(image, "lab"), 0, -1))
    return pairwise_distances(colours * LAB_PER_LEVEL)


def pairwise_distances(points: Array) -> Array:
    """The Euclidean distances between (n, features) points, as float32 (n, n)."""
    squares = np.zeros((len(points), len(points)), np.float32)
    _add_squared_differences(np.array(points.T, np.float32, order="C"), squares)
    return np.sqrt(squares, out=squares)


def geodesic_distances(edges: Array, lengths: Array) -> Array:
    """The shortest paths along symmetric bool (n, n) edges of these lengths, as float32 (n, n).

    Lengths must not be negative. Regions that no path joins are infinitely far apart.
    """
    distances = np.empty(edges.shape, np.float32)
    best_paths(np.array(np.nonzero(edges)), lengths[edges], distances, summed=True)
    return distances


@kernel
def _mark_touching(labels: Array, touching: Array) -> None:
    height, width = labels.shape
    for y in range(height):
        for x in range(1, width):
            if labels[y, x] != labels[y, x - 1]:
                touching[labels[y, x], labels[y, x - 1]] = True
    for y in range(1, height):
        for x in range(width):
            if labels[y, x] != labels[y - 1, x]:
                touching[labels[y, x], labels[y - 1, x]] = True


@kernel
def _add_squared_differences(features: Array, squares: Array) -> None:
    for one in range(len(squares)):
        for feature in range(len(features)):
            value = features[feature, one]
            for other in range(len(squares)):
                difference = features[feature, other] - value
                squares[one, other] += difference * difference
