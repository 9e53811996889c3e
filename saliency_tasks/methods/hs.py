"""Hierarchical saliency: contrast at three scales of region, reconciled over their tree.

Yan, Xu, Shi and Jia, "Hierarchical saliency detection", CVPR 2013.

Departures:
- The scales are 5, 17 and 33 pixels at 400x300. They follow the image's size, where the paper
  resizes the image.
- Small regions merge in rounds, between which scales and colours are measured again.
- One colour space, CIE Luv, serves both merging and contrast.
- The weights of the energy were chosen on DUTS-TR. Conjugate gradients find the minimum that the
  paper finds by belief propagation.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, to_map
from saliency_tasks.kernel import reordering_kernel
from saliency_tasks.regions.hierarchy import Layer, merge_by_scale
from saliency_tasks.regions.smoothing import smooth_on_graph
from saliency_tasks.regions.watershed import gradient_energy, watershed
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import paint_map, region_centroids, region_means

SCALES = (5, 17, 33)
REFERENCE_AREA = 400 * 300
REACH = 0.2**2  # times a layer's scale: the variance of its contrast's spatial weight
CENTRE_BIAS = 9
LAYER_TRUST = (0.5, 4.0, 2.0)
PARENT_STRENGTHS = (4.0, 16.0)


class Hierarchy(NamedTuple):
    layers: list[Layer]  # finest first
    cues: list[Array]  # each layer's own saliency per region, in [0, 1]


def build(image: Stage) -> Stage:
    return Stage("hs", infer, (hierarchy(image),))


def hierarchy(image: Stage) -> Stage:
    """The stage that HS and CHS share."""
    return Stage("hierarchy", find_hierarchy, (image,), stored=False, view=draw_layers)


def find_hierarchy(image: Image) -> Hierarchy:
    height, width = image.shape[:2]
    colours = cv2.cvtColor(np.divide(image, 255, dtype=np.float32), cv2.COLOR_RGB2Luv)
    zoom = math.sqrt(height * width / REFERENCE_AREA)
    sides = [max(1, round(scale * zoom)) for scale in SCALES]
    layers = list(merge_by_scale(watershed(gradient_energy(colours)), colours, sides))

    centrality = np.outer(_centrality(height), _centrality(width))
    cues = []
    for layer, scale in zip(layers, SCALES, strict=True):
        contrast = to_map(local_contrast(layer, REACH * scale))
        cues.append(to_map(contrast * region_means(layer.labels, centrality)) / 255)
    return Hierarchy(layers, cues)


def local_contrast(layer: Layer, variance: float) -> Array:
    """Each region's sum, over all, of area x colour distance x exp(-distance^2 / `variance`)."""
    places = region_centroids(layer.labels) / math.sqrt(variance)
    features = np.array([*layer.colours.T, *places.T, layer.areas], np.float32)
    contrast = np.empty(len(layer.areas))
    _sum_contrast(features, contrast)
    return contrast


def infer(hierarchy: Hierarchy, bonds: list[Array] | None = None) -> Map:
    """The finest layer's values at the minimum of the energy.

    `bonds` adds, for each layer, a strength between each pair of its `neighbours`.
    """
    layers, cues = hierarchy
    counts = [len(cue) for cue in cues]
    starts = np.cumsum([0, *counts[:-1]])
    edges = [
        np.stack([below + np.arange(len(layer.holders)), above + layer.holders], axis=1)
        for (below, above), layer in zip(pairwise(starts), layers[1:], strict=True)
    ]
    strengths = [np.repeat(PARENT_STRENGTHS, counts[:-1])]
    if bonds is not None:
        edges += [start + layer.neighbours for start, layer in zip(starts, layers, strict=True)]
        strengths += bonds
    values = smooth_on_graph(
        np.concatenate(cues),
        np.repeat(LAYER_TRUST, counts),
        np.concatenate(edges),
        np.concatenate(strengths),
    )
    return paint_map(layers[0].labels, values[: counts[0]])


def draw_layers(hierarchy: Hierarchy, image: Image) -> Array:
    """The layers' cues side by side."""
    return np.hstack([paint_map(layer.labels, cue) for layer, cue in zip(*hierarchy, strict=True)])


def _centrality(length: int) -> Array:
    offsets = (np.arange(length, dtype=np.float32) + 0.5) / length - 0.5
    return np.exp(-CENTRE_BIAS * offsets**2)


@reordering_kernel
def _sum_contrast(features: Array, contrast: Array) -> None:
    one = np.float32(1)
    for i in range(len(contrast)):
        total = np.float32(0)
        for j in range(len(contrast)):
            light, u = features[0, i] - features[0, j], features[1, i] - features[1, j]
            v = features[2, i] - features[2, j]
            y, x = features[3, i] - features[3, j], features[4, i] - features[4, j]
            # exp(t) from a series for its 32nd root, because a call to exp would not vectorise.
            t = (y * y + x * x) * np.float32(1 / 32)
            power = one + t * (one + t * (np.float32(1 / 2) + t * np.float32(1 / 6)))
            for _ in range(5):
                power *= power
            total += features[5, j] * math.sqrt(light * light + u * u + v * v) / power
        contrast[i] = total
