"""Hierarchical saliency with local consistency: neighbours of like colour take like values.

Shi, Yan, Xu and Jia, "Hierarchical image saliency detection on extended CSSD", TPAMI 2016.

It departs from the paper as `hs` does. The strength and width of the consistency term were chosen
on DUTS-TR.
"""

import numpy as np

from saliency_tasks.arrays import Array, Map
from saliency_tasks.methods.hs import Hierarchy, hierarchy, infer
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels.hierarchy import Layer

STRENGTH = 16.0
COLOUR_VARIANCE = 100.0  # in squared units of CIE Lab


def build(image: Stage) -> Stage:
    return Stage("chs", infer_consistently, (hierarchy(image),))


def infer_consistently(hierarchy: Hierarchy) -> Map:
    return infer(hierarchy, [_bonds(layer) for layer in hierarchy.layers])


def _bonds(layer: Layer) -> Array:
    one, other = layer.colours[layer.neighbours.T]
    return STRENGTH * np.exp(-np.square(one - other).sum(axis=1) / COLOUR_VARIANCE)
