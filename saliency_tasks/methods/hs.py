"""Hierarchical saliency: contrast at three scales of region, reconciled over their tree.

Yan, Xu, Shi and Jia, "Hierarchical saliency detection", CVPR 2013.

Departures:
- The scales are 5, 17 and 33 pixels at 400x300. They follow the image's size, where the paper
  resizes the image.
- Small regions merge in rounds, between which scales and colours are measured again.
- One colour space, CIE Lab, serves both merging and contrast.
- Regions of like colour share their location cue. The paper's text does not say so, but its
  authors' maps behave so: they do not fade across an object, nor brighten a plain background
  towards the centre.
- The width of that sharing and the weights of the energy were chosen on DUTS-TR. Conjugate
  gradients find the minimum that the paper finds by belief propagation.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from saliency_tasks.arrays import Array, Image, Map, to_map
from saliency_tasks.colour import to_float_lab
from saliency_tasks.features.priors import location_prior
from saliency_tasks.kernel import reordering_kernel
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import paint_map, region_centroids, region_means
from saliency_tasks.superpixels.hierarchy import Layer, merge_by_scale
from saliency_tasks.superpixels.smoothing import smooth_on_graph
from saliency_tasks.superpixels.watershed import gradient_energy, watershed

SCALES = (5, 17, 33)
REFERENCE_AREA = 400 * 300
REACH = 0.2**2  # times a layer's scale: the variance of its contrast's spatial weight
LOCATION_SIGMA = 1 / 3  # the paper's exp(-9 d^2)
LIKE_COLOURS = 30.0  # the squared Lab distance over which the location cue is shared
PARENT_STRENGTH = 16.0  # against 1 for a region's own cue


class Hierarchy(NamedTuple):
    layers: list[Layer]  # finest first
    cues: list[Array]  # each layer's own saliency per region, in [0, 1]


def build(image: Stage) -> Stage:
    return Stage("hs", infer, (hierarchy(image),))


def hierarchy(image: Stage) -> Stage:
    """The stage that HS and CHS share."""
    return Stage("hierarchy", find_hierarchy, (image,), stored=False, view=draw_layers)


def find_hierarchy(image: Image) -> Hierarchy:
    lab = to_float_lab(image)
    zoom = math.sqrt(image.shape[0] * image.shape[1] / REFERENCE_AREA)
    sides = [max(1, round(scale * zoom)) for scale in SCALES]
    layers = list(merge_by_scale(watershed(gradient_energy(lab)), lab, sides))

    prior = location_prior(image.shape, sigma=LOCATION_SIGMA)
    cues = []
    for layer, scale in zip(layers, SCALES, strict=True):
        contrast, location = region_cues(layer, prior, REACH * scale)
        cues.append(to_map(to_map(contrast) * location) / 255)
    return Hierarchy(layers, cues)


def region_cues(layer: Layer, prior: Array, variance: float) -> Array:
    """Each region's contrast and location cue, as (2, n).

    Contrast sums area x colour distance x exp(-distance^2 / `variance`) over the regions. Location
    averages the (H, W) `prior` over the regions of like colour.
    """
    places = region_centroids(layer.labels) / math.sqrt(variance)
    columns = [*layer.colours.T, *places.T, layer.areas, region_means(layer.labels, prior)]
    cues = np.empty((2, len(layer.areas)))
    _sum_cues(np.array(columns, np.float32), cues)
    return cues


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
    strengths = [np.full(sum(counts[:-1]), PARENT_STRENGTH)]
    if bonds is not None:
        edges += [start + layer.neighbours for start, layer in zip(starts, layers, strict=True)]
        strengths += bonds
    values = smooth_on_graph(np.concatenate(cues), np.concatenate(edges), np.concatenate(strengths))
    return paint_map(layers[0].labels, values[: counts[0]])


def draw_layers(hierarchy: Hierarchy, image: Image) -> Array:
    """The layers' cues side by side."""
    return np.hstack([paint_map(layer.labels, cue) for layer, cue in zip(*hierarchy, strict=True)])


@reordering_kernel
def _sum_cues(columns: Array, cues: Array) -> None:
    light, a, b, y, x = columns[0], columns[1], columns[2], columns[3], columns[4]
    areas, priors = columns[5], columns[6]
    for i in range(len(areas)):
        contrast = location = like_area = np.float32(0)
        for j in range(len(areas)):
            unlike = (light[i] - light[j]) ** 2 + (a[i] - a[j]) ** 2 + (b[i] - b[j]) ** 2
            apart = (y[i] - y[j]) ** 2 + (x[i] - x[j]) ** 2
            contrast += areas[j] * math.sqrt(unlike) * _decay(apart)
            share = areas[j] * _decay(unlike * np.float32(1 / LIKE_COLOURS))
            location += share * priors[j]
            like_area += share
        cues[0, i], cues[1, i] = contrast, location / like_area


@reordering_kernel
def _decay(exponent: np.float32) -> np.float32:
    """exp(-exponent), from a series for its 32nd root: a call to exp would not vectorise."""
    one = np.float32(1)
    t = min(exponent, np.float32(32)) * np.float32(1 / 32)
    root = one - t * (one - t * (np.float32(1 / 2) - t * np.float32(1 / 6)))
    for _ in range(5):
        root *= root
    return root
