"""Robust background detection: contrast against the regions that are well joined to the border.

Zhu, Liang, Wei and Sun, "Saliency optimization from robust background detection", CVPR 2014.

Departs from the paper:
- The superpixels are SLICO's rather than SLIC's.
- Contrast reaches further (0.4 of the image for 0.25), and counts as none below its mean.
- The background term weighs five times as much, and pins the best-connected regions to 0.
"""

from typing import Annotated

import numpy as np
from annotated_types import Ge

from saliency_tasks.arrays import Array, Image, Map
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import (
    adjacency,
    border_regions,
    colour_distances,
    geodesic_distances,
    paint_map,
    pairwise_distances,
    region_centroids,
    slico,
    stretch,
)

_COLOUR_SIGMA = 10  # Lab
_POSITION_SIGMA = 0.4  # of the height and width
_LEAST_SMOOTHNESS = 0.1
_BACKGROUND_WEIGHT = 5
_SURE_CONNECTIVITY, _SURE_WEIGHT = 2, 5000


def build(image: Stage, *, superpixel_area: Annotated[int, Ge(200)] = 600) -> Stage:
    return Stage("rbd", robust_background, (image,), {"superpixel_area": superpixel_area})


def robust_background(image: Image, *, superpixel_area: int) -> Map:
    labels = slico(image, count=max(1, round(image.shape[0] * image.shape[1] / superpixel_area)))
    distances = colour_distances(labels, image)
    if not distances.any():
        return np.zeros(labels.shape, np.uint8)

    on_border = border_regions(labels).any(axis=0)
    edges = adjacency(labels) | np.outer(on_border, on_border)
    # A region's boundary connectivity: its length along the border over the root of its area.
    reach = _gaussian(geodesic_distances(edges, distances), _COLOUR_SIGMA)
    connectivity = (reach @ on_border) / np.sqrt(reach.sum(axis=1))
    background = 1 - _gaussian(connectivity, 1)

    nearness = _gaussian(pairwise_distances(region_centroids(labels)), _POSITION_SIGMA)
    foreground = stretch((distances * nearness) @ background)
    foreground[foreground < foreground.mean()] = 0

    darkening = np.where(
        connectivity > _SURE_CONNECTIVITY, _SURE_WEIGHT, _BACKGROUND_WEIGHT * background
    )
    smoothness = edges * (_gaussian(distances, _COLOUR_SIGMA) + _LEAST_SMOOTHNESS)
    system = np.diag(smoothness.sum(axis=1) + darkening + foreground) - smoothness
    return paint_map(labels, np.linalg.solve(system, foreground))


def _gaussian(distances: Array, sigma: float) -> Array:
    return np.exp(np.square(distances, dtype=np.float64) * (-0.5 / sigma**2))
