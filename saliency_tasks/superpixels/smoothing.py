"""Values on a sparse graph that stay near their targets and near their neighbours."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel

TOLERANCE = 1e-4  # of the residual, relative to its start


def smooth_on_graph(targets: Array, edges: Array, strengths: Array) -> Array:
    """The (n,) values s that minimise sum (s - target)^2 + sum strength (s_i - s_j)^2.

    `edges` is (pairs, 2), and `strengths` must not be negative. Solved by conjugate gradients
    with a diagonal preconditioner.
    """
    edges = edges.astype(np.uint32)
    diagonal = 1 + np.bincount(edges.ravel(), strengths.repeat(2), len(targets))
    values, residual = np.zeros(len(targets)), targets.astype(np.float64)
    direction = residual / diagonal
    error = residual @ direction
    enough = error * TOLERANCE**2
    while error > enough:
        product = diagonal * direction
        _subtract_neighbours(edges, strengths, direction, product)
        step = error / (direction @ product)
        values += step * direction
        residual -= step * product
        scaled = residual / diagonal
        error, previous = residual @ scaled, error
        direction = scaled + error / previous * direction
    return values


@kernel
def _subtract_neighbours(edges: Array, strengths: Array, values: Array, totals: Array) -> None:
    for edge in range(len(edges)):
        one, other = edges[edge, 0], edges[edge, 1]
        totals[one] -= strengths[edge] * values[other]
        totals[other] -= strengths[edge] * values[one]
