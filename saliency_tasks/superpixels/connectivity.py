"""From clusters to connected regions, by union-find on the horizontal runs of equal labels."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.superpixels.forest import find_root, singletons
from saliency_tasks.superpixels.regions import run_starts

_STROKE = 32  # pixels that are labelled with one vector instruction


def connect(clusters: Array, *, least_area: int) -> Array:
    """Number the 4-connected pieces of uint16 (H, W) clusters 0..n-1, in reading order.

    A piece of fewer than `least_area` pixels joins a neighbour.
    """
    width = clusters.shape[1]
    starts = run_starts(clusters)
    areas = starts[1:] - starts[:-1]
    parents = singletons(len(areas))
    _join_equal(clusters.ravel(), width, starts, parents, areas)
    _join_small(least_area, width, starts, parents, areas)
    labels = np.empty(clusters.size + _STROKE, np.uint16)
    _number(starts, parents, labels)
    return labels[: clusters.size].reshape(clusters.shape)


@kernel
def _join(parents: Array, areas: Array, one: np.uint32, other: np.uint32) -> None:
    """Unite two sets. A root is always its set's first run, and holds its area."""
    first, second = find_root(parents, one), find_root(parents, other)
    if first != second:
        first, second = min(first, second), max(first, second)
        parents[second] = first
        areas[first] += areas[second]


@kernel
def _join_equal(clusters: Array, width: int, starts: Array, parents: Array, areas: Array) -> None:
    above, below = 0, 0
    while starts[below] < width:
        below += 1
    while below < len(parents):
        if clusters[starts[above]] == clusters[starts[below]]:
            _join(parents, areas, np.uint32(above), np.uint32(below))
        overhang = starts[above + 1] + width - starts[below + 1]
        above += overhang <= 0
        below += overhang >= 0


@kernel
def _join_small(least_area: int, width: int, starts: Array, parents: Array, areas: Array) -> None:
    last = len(parents) - 1
    for run in range(last + 1):
        if areas[find_root(parents, np.uint32(run))] >= least_area:
            continue
        if starts[run] % width:
            _join(parents, areas, np.uint32(run), np.uint32(run - 1))
        # A piece that is still small at the end of a row fills the row, so it touches the next.
        root = find_root(parents, np.uint32(run))
        if areas[root] < least_area:
            neighbour = run + 1 if run < last else max(0, int(root) - 1)
            _join(parents, areas, np.uint32(run), np.uint32(neighbour))


@kernel
def _number(starts: Array, parents: Array, labels: Array) -> None:
    count = 0
    for run in range(len(parents)):
        label = count if parents[run] == run else labels[starts[parents[run]]]
        count += parents[run] == run
        # A stroke may overshoot the run's end, since the next run overwrites that part.
        for start in range(starts[run], starts[run + 1], _STROKE):
            for pixel in range(_STROKE):
                labels[np.uint64(start + pixel)] = label
