"""The means of many planes in each superpixel, for several segmentations of one image.

The planes are summed down their columns once. A vertical run of one label then costs one
subtraction, whatever its length.
"""

from collections.abc import Iterable

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.superpixels.regions import run_starts


def column_totals(planes: Iterable[Array], shape: tuple[int, ...]) -> Array:
    """float32 (count, H + 1, W) sums above each pixel, of float32 planes of `shape` (count, H, W).

    The planes come one at a time, since fresh memory for all costs more than summing them.
    """
    count, height, width = shape
    totals = np.empty((count, height + 1, width), np.float32)
    for plane, out in zip(planes, totals, strict=True):
        _accumulate(plane, out)
    return totals


def means_from_totals(totals: Array, labels: Array) -> Array:
    """Each plane's mean in each region as float64 (count, N), from their `column_totals`."""
    height, width = labels.shape
    starts = run_starts(labels.T)
    lengths = np.diff(starts)
    x, y = np.divmod(starts[:-1], height)
    tops = y * width + x
    ends = np.array([tops, tops + lengths * width], np.uint32)
    owners = labels.take(tops)
    areas = np.bincount(owners, lengths)
    sums = np.zeros((len(totals), len(areas)))
    _add_runs(totals.reshape(len(totals), -1), ends, owners, sums)
    return sums / areas


@kernel
def _accumulate(plane: Array, out: Array) -> None:
    out[0] = 0
    for y in range(len(plane)):
        above, row, below = out[y], plane[y], out[y + 1]
        for x in range(len(row)):
            below[x] = above[x] + row[x]


@kernel
def _add_runs(totals: Array, ends: Array, owners: Array, sums: Array) -> None:
    for plane in range(len(totals)):
        for run in range(len(owners)):
            sums[plane, owners[run]] += totals[plane, ends[1, run]] - totals[plane, ends[0, run]]
