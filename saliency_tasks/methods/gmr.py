"""Graph-based manifold ranking: rank superpixels against each border, then against the result.

Yang, Zhang, Lu, Ruan and Yang, "Saliency detection via graph-based manifold ranking", CVPR 2013.

Departs from the paper: the superpixels are SLICO's rather than SLIC's.
"""

import numpy as np

from saliency_tasks.arrays import Array, Image, Map
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import (
    SuperpixelCount,
    adjacency,
    border_regions,
    colour_distances,
    paint_map,
    slico,
    stretch,
    widen,
)

_SHARPNESS = 10  # 1 / sigma², for colour distances scaled to [0, 1]
_ALPHA = 0.99  # how far a ranking spreads from its queries


def build(image: Stage, *, superpixels: SuperpixelCount = 200) -> Stage:
    return Stage("gmr", manifold_ranking, (image,), {"superpixels": superpixels})


def manifold_ranking(image: Image, *, superpixels: int) -> Map:
    labels = slico(image, count=superpixels)
    sides = border_regions(labels)
    edges = widen(adjacency(labels), np.any(sides, axis=0))
    distances = colour_distances(labels, image)
    if not distances.any():
        return np.zeros(labels.shape, np.uint8)

    weights = np.zeros(edges.shape)
    weights[edges] = np.exp(-_SHARPNESS * stretch(distances[edges]))
    relevance = _relevance(weights)
    unlike_borders = (1 - stretch(sides @ relevance)).prod(axis=0)
    return paint_map(labels, relevance @ (unlike_borders >= unlike_borders.mean()))


def _relevance(weights: Array) -> Array:
    """How much each node's rank gains from each query. A query adds nothing to its own."""
    relevance = np.linalg.inv(np.diag(weights.sum(axis=1)) - _ALPHA * weights)
    np.fill_diagonal(relevance, 0)
    return relevance
