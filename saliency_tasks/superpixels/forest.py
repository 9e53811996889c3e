"""Disjoint sets as an array of parents, in which a root is its own parent."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel

MOST_SETS = 1 << 16


def singletons(count: int) -> Array:
    # Unsigned indices spare numba its check for negative ones.
    return np.arange(count, dtype=np.uint32)


@kernel
def find_root(parents: Array, node: np.uint32) -> np.uint32:
    """The root of `node`, whose path is shortened on the way."""
    # Nearly every path is this short, and steps without a branch cannot be mispredicted.
    root = parents[parents[parents[node]]]
    while parents[root] != root:
        parents[root] = parents[parents[root]]
        root = parents[root]
    parents[node] = root
    return root


def number_sets(parents: Array) -> Array:
    """Each node's set as uint16, counted from 0 in the order of the sets' first nodes."""
    numbers = np.full(len(parents), -1, np.int32)
    if _number_sets(parents, numbers) > MOST_SETS:
        raise ValueError(f"the image has more than {MOST_SETS} regions: reduce it first")
    return numbers.astype(np.uint16)


@kernel
def _number_sets(parents: Array, numbers: Array) -> int:
    count = 0
    for node in range(len(parents)):
        root = find_root(parents, np.uint32(node))
        if numbers[root] < 0:
            numbers[root] = count
            count += 1
        numbers[node] = numbers[root]
    return count
