"""The minimum barrier distance from the image's border.

Zhang, Sclaroff, Lin, Shen, Price and Mech, "Minimum Barrier Salient Object Detection at 80 FPS",
ICCV 2015.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel


def barrier_distance(picture: Array, *, passes: int = 3) -> Array:
    """For each pixel, the least range of values (highest minus lowest) on a path to the border.

    `picture` is uint8 (H, W) or (H, W, C), each channel is treated alone, and the result has the
    same shape and type. Paths are found by raster scans, forwards and backwards in turn, so the
    result is an upper bound that tightens with `passes`.
    """
    pixels = np.atleast_3d(picture)
    height, width, depth = pixels.shape
    # A scan needs only the neighbours above and to the left, which lie on the antidiagonal
    # before. With antidiagonals as rows, it handles a whole row at once.
    values = np.empty((height + width - 1, height * depth), np.uint8)
    for channel, plane in enumerate(_upright(values, height, width)):
        plane[:] = pixels[..., channel]
    highest, lowest = values.copy(), values.copy()
    _scan(values, highest, lowest, height, width, passes)
    distances = np.empty(pixels.shape, np.uint8)
    for channel, plane in enumerate(_upright(highest - lowest, height, width)):
        distances[..., channel] = plane
    return distances.reshape(picture.shape)


def _upright(skewed: Array, height: int, width: int) -> Array:
    """A (C, H, W) view of uint8 antidiagonals: row y + x holds pixel (y, x) as its y-th pixel."""
    row = skewed.shape[1]
    depth = row // height
    return as_strided(skewed, (depth, height, width), (1, row + depth, row))


@kernel
def _scan(
    values: Array, highest: Array, lowest: Array, height: int, width: int, passes: int
) -> None:
    """Keep at each inner pixel the extremes of the best path found so far."""
    depth = values.shape[1] // height
    last = height + width - 2
    for scan in range(passes):
        step = -1 if scan % 2 else 1
        for turn in range(2, last - 1):
            row = last - turn if scan % 2 else turn
            start, stop = max(1, row - width + 2) * depth, min(height - 1, row) * depth
            own = values[row, start:stop]
            high, low = highest[row, start:stop], lowest[row, start:stop]
            if scan == 0:
                for i in range(len(own)):
                    high[i], low[i] = 255, 0
            for first in (start - step * depth, start):
                path_high, path_low = highest[row - step, first:], lowest[row - step, first:]
                for i in range(len(own)):
                    top, bottom = max(path_high[i], own[i]), min(path_low[i], own[i])
                    old_top, old_bottom = high[i], low[i]
                    better = np.uint8(top - bottom) < np.uint8(old_top - old_bottom)
                    high[i] = top if better else old_top
                    low[i] = bottom if better else old_bottom
