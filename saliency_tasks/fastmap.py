"""FastMap: an embedding that roughly keeps Euclidean distances, in linear time.

Faloutsos and Lin, "FastMap: a fast algorithm for indexing, data-mining and visualization of
traditional and multimedia datasets", SIGMOD 1995.
"""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import reordering_kernel

# Of the first axis' squared length. What is left below this is float32 rounding.
_NEGLIGIBLE = 1e-5


def fastmap(points: Array, dimensions: int = 1) -> Array:
    """Embed (n, features) points as float32 (n, dimensions).

    Each axis runs from one pivot, at 0, to the other. Axes beyond the points' rank are all 0.
    """
    if points.ndim != 2 or not len(points) or dimensions < 1:
        raise ValueError(
            "FastMap needs points of shape (n, features) and at least one dimension, "
            f"not {points.shape} and {dimensions}"
        )
    return fastmap_each(points[:, None], dimensions)[0].T


def fastmap_each(points: Array, dimensions: int = 1) -> Array:
    """Embed (n, sets, features) points once per feature set: float32 (sets, dimensions, n)."""
    count, sets, _ = points.shape
    axes = np.zeros((sets, dimensions, count), np.float32)
    _embed(np.require(points, np.float32, ["C", "W"]), axes, np.empty((2, count), np.float32))
    return axes


@reordering_kernel
def _measure_from(
    points: Array, part: int, earlier: Array, pivot: int | np.int64, squares: Array
) -> int:
    """Fill in the squared distances that the earlier axes leave. Returns the farthest point."""
    farthest, greatest = 0, np.float32(-np.inf)
    for point in range(len(points)):
        square = np.float32(0)
        for feature in range(points.shape[2]):
            difference = points[point, part, feature] - points[pivot, part, feature]
            square += difference * difference
        for axis in range(len(earlier)):
            difference = earlier[axis, point] - earlier[axis, pivot]
            square -= difference * difference
        squares[point] = square
        if square > greatest:
            farthest, greatest = point, square
    return farthest


@reordering_kernel
def _embed(points: Array, axes: Array, squares: Array) -> None:
    from_a, from_b = squares[0], squares[1]
    for part in range(len(axes)):
        negligible = 0.0
        for axis in range(axes.shape[1]):
            earlier = axes[part, :axis]
            a = _measure_from(points, part, earlier, np.int64(0), from_b)
            b = _measure_from(points, part, earlier, a, from_a)
            span = from_a[b]
            if span <= negligible:
                break
            negligible = max(negligible, _NEGLIGIBLE * span)
            _measure_from(points, part, earlier, b, from_b)
            scale = np.float32(0.5) / np.sqrt(span)
            for point in range(len(points)):
                axes[part, axis, point] = (from_a[point] + span - from_b[point]) * scale
