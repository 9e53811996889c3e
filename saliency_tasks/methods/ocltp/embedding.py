"""From texture histograms to one saliency per superpixel, and from colour spaces to one map."""

from collections.abc import Sequence
from typing import Literal, TypeAlias

import numpy as np

from saliency_tasks.arrays import Array, Image, Map
from saliency_tasks.colour import Space
from saliency_tasks.fastmap import fastmap, fastmap_each
from saliency_tasks.methods.ocltp.texture import PAIRS, histograms_and_areas
from saliency_tasks.superpixels import paint_map, region_areas, region_centroids, stretch

Embedding: TypeAlias = Literal["per_pair", "concatenated"]


def space_saliency(
    image: Image,
    labels: Array,
    *,
    space: Space,
    pairs: Sequence[int],
    bins: int,
    embedding: Embedding,
) -> Array:
    """Each superpixel's saliency in one colour space, as float32 (n,) in [0, 1]."""
    histograms, areas = histograms_and_areas(image, labels, space, bins)
    if len(pairs) < PAIRS:
        histograms = histograms[:, pairs]
    if embedding == "concatenated":
        histograms = histograms.reshape(len(histograms), 1, -1)
    axes = orient(fastmap_each(histograms)[:, 0], labels, areas)
    return stretch(stretch(axes).sum(axis=0))


def fuse(labels: Array, *spaces: Array, centre_weight: float) -> Map:
    """Reduce the spaces' centre-weighted (n,) saliencies to one map by a second FastMap."""
    squared_radii = np.square(region_centroids(labels) - 0.5).sum(axis=1)
    points = np.stack(spaces) * np.exp(-centre_weight * squared_radii)
    return paint_map(labels, orient(fastmap(points.T).T, labels, region_areas(labels))[0])


def orient(axes: Array, labels: Array, areas: Array) -> Array:
    """Negate those of (k, n) axes whose maps anti-correlate with the centred half-size box."""
    height, width = labels.shape
    box = labels[height // 4 : height - height // 4, width // 4 : width - width // 4]
    # The covariance has the sign of the mean inside the box less the mean of the whole map.
    inside = region_areas(box)
    excess = areas / -labels.size
    excess[: len(inside)] += inside / box.size
    return np.where((axes * excess).sum(axis=1, keepdims=True) < 0, -axes, axes)


def draw_space(saliency: Array, image: Image, labels: Array) -> Map:
    return paint_map(labels, saliency)
