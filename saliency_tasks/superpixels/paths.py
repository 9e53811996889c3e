"""The best path between every two superpixels, by eliminating them one at a time.

Superpixels are numbered in reading order, so each is only ever linked to about one row of
earlier ones. The work is N² times that row, where Floyd and Warshall's is N³.
"""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel


def best_paths(pairs: Array, steps: Array, out: Array, *, summed: bool) -> None:
    """Fill float32 (N, N) `out` from the (E,) lengths of two-way steps between (2, E) nodes.

    A path costs the sum of its steps, or if not `summed` its longest step.
    """
    out.fill(np.inf)
    out[pairs[0], pairs[1]] = out[pairs[1], pairs[0]] = steps
    links, costs = np.empty(len(out), np.uint32), np.empty(len(out), np.float32)
    _bypass(out, summed, links, costs)
    _extend(out, summed, links, costs)


@kernel
def _chain(first: np.float32, second: np.float32, summed: bool) -> np.float32:
    return first + second if summed else max(first, second)


@kernel
def _earlier_links(paths: Array, node: int, links: Array, costs: Array) -> int:
    count = 0
    for other in range(node):
        links[count], costs[count] = other, paths[node, other]
        count += paths[node, other] < np.inf
    return count


@kernel
def _bypass(paths: Array, summed: bool, links: Array, costs: Array) -> None:
    """From the last node back, link each one's earlier neighbours by the path through it."""
    for node in range(len(paths) - 1, 0, -1):
        for one in range(_earlier_links(paths, node, links, costs)):
            row = paths[links[one]]
            for other in range(one):
                row[links[other]] = min(row[links[other]], _chain(costs[one], costs[other], summed))


@kernel
def _extend(paths: Array, summed: bool, links: Array, costs: Array) -> None:
    """Complete the rows in order. A best path to an earlier node starts with a link to one."""
    for node in range(len(paths)):
        for link in range(_earlier_links(paths, node, links, costs)):
            row, onward, cost = paths[node], paths[links[link]], costs[link]
            for end in range(node):
                row[end] = min(row[end], _chain(cost, onward[end], summed))
        for end in range(node):
            paths[end, node] = paths[node, end]
        paths[node, node] = 0
