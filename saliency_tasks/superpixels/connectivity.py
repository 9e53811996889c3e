"""From clusters to connected regions, by union-find on the horizontal runs of equal labels."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel


def connect(clusters: Array, *, least_area: int) -> Array:
    """Number the 4-connected pieces of uint16 (H, W) clusters 0..n-1, in reading order.

    A piece of fewer than `least_area` pixels joins a neighbour.
    """
    width = clusters.shape[1]
    flat = clusters.ravel()
    begins_run = np.ones(flat.size + 1, bool)
    np.not_equal(flat[1:], flat[:-1], out=begins_run[1:-1])
    begins_run[::width] = True
    starts = np.flatnonzero(begins_run)
    lengths = starts[1:] - starts[:-1]
    parents = np.arange(len(lengths))
    numbers = np.empty(len(lengths), np.uint16)
    _number_runs(flat, width, starts, least_area, parents, lengths.copy(), numbers)
    return np.repeat(numbers, lengths).reshape(clusters.shape)


@kernel
def _root(parents: Array, run: int) -> int:
    while parents[run] != run:
        parents[run] = parents[parents[run]]
        run = parents[run]
    return run


@kernel
def _join(parents: Array, areas: Array, one: int, other: int) -> None:
    first, second = _root(parents, one), _root(parents, other)
    if first != second:
        first, second = min(first, second), max(first, second)
        parents[second] = first
        areas[first] += areas[second]


@kernel
def _number_runs(
    clusters: Array,
    width: int,
    starts: Array,
    least_area: int,
    parents: Array,
    areas: Array,
    numbers: Array,
) -> None:
    runs = len(parents)
    above, below = np.int64(0), np.int64(0)
    while below < runs and starts[below] < width:
        below += 1
    while below < runs:
        if clusters[starts[above]] == clusters[starts[below]]:
            _join(parents, areas, above, below)
        overhang = starts[above + 1] + width - starts[below + 1]
        above += overhang <= 0
        below += overhang >= 0

    for run in range(runs):
        if areas[_root(parents, run)] < least_area:
            # The next run or the last one in the row; in a full row, the one that touches it.
            if starts[run] % width:
                _join(parents, areas, run, run - 1)
            elif starts[run + 1] % width:
                _join(parents, areas, run, run + 1)

    count = 0
    for run in range(runs):
        if parents[run] == run:
            numbers[run] = count
            count += 1
        else:
            numbers[run] = numbers[parents[run]]
