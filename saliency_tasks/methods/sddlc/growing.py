"""Seeded region growing: an object and a background spread until they meet at an outline.

The fused map is strongest along outlines and patchy within them, so each pixel first takes the
mean saliency of its colour. Pixels far above the image's mean then seed the object, and those below
it the background. A step costs its change of colour, weighted by how much of an outline the
invariant feature shows there, and a pixel joins the region that reaches it more cheaply.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.methods.sddlc.cues import channel_sum

_COLOUR_LEVELS = 8
_OBJECT_OVER_MEAN = 2.6
_OBJECT_OF_PEAK = 0.8  # lets an object seed itself even if it fills much of the image
_LEAST_STEP = 0.003
_UNREACHED = 1e3
_SHARPNESS = 8
_EVIDENCE_SHARE = 0.2  # keeps an order within each region, for precision-recall curves


def grow_regions(saliency: Array, lab: Array, invariant: Array) -> Array:
    """float32 (h, w) in 0..1, near 1 in the object. `lab` and `invariant` are uint8 (h, w, 3)."""
    evidence = _mean_by_colour(saliency, lab)
    if not evidence.any():
        return evidence
    evidence /= evidence.max()
    smooth = cv2.GaussianBlur(evidence, (0, 0), 1)
    mean = smooth.mean()
    certain = min(_OBJECT_OVER_MEAN * mean, _OBJECT_OF_PEAK * smooth.max())

    down, right = _step_costs(lab, invariant)
    to_object = cost_from_seeds(smooth >= certain, down, right)
    to_background = cost_from_seeds(smooth <= mean, down, right)
    lead = (to_background - to_object) / (to_background + to_object + _LEAST_STEP / 100)
    membership = 1 / (1 + np.exp(-_SHARPNESS * lead))
    return (1 - _EVIDENCE_SHARE) * membership + _EVIDENCE_SHARE * evidence


def cost_from_seeds(seeds: Array, down: Array, right: Array, *, rounds: int = 2) -> Array:
    """The cheapest path from any of the bool (h, w) `seeds`, as float32 (h, w).

    `down` (h - 1, w) and `right` (h, w - 1) are the float32 costs between neighbours. Each round
    is one raster scan forwards and one backwards, and follows paths around two more bends.
    """
    cost = ~seeds * np.float32(_UNREACHED)
    for _ in range(rounds):
        _scan(cost, down, right)
    return cost


def _mean_by_colour(saliency: Array, lab: Array) -> Array:
    light, a, b = cv2.split(lab // (256 // _COLOUR_LEVELS))
    colours = ((light.astype(np.intp) * _COLOUR_LEVELS + a) * _COLOUR_LEVELS + b).ravel()
    means = np.bincount(colours, saliency.ravel()) / np.maximum(np.bincount(colours), 1)
    return means.astype(np.float32)[colours].reshape(saliency.shape)


def _step_costs(lab: Array, invariant: Array) -> tuple[Array, Array]:
    colour = lab / np.float32(255)
    outline = (1 - channel_sum(invariant.astype(np.float32)) / (3 * 255)) ** 2

    def cost(here: tuple[slice, ...], there: tuple[slice, ...]) -> Array:
        change = np.sqrt(channel_sum((colour[here] - colour[there]) ** 2))
        return change * (outline[here] + outline[there]) + _LEAST_STEP

    return cost(np.s_[1:, :], np.s_[:-1, :]), cost(np.s_[:, 1:], np.s_[:, :-1])


@kernel
def _scan(cost: Array, down: Array, right: Array) -> None:
    height, width = cost.shape
    for y in range(height):
        if y > 0:
            for x in range(width):
                cost[y, x] = min(cost[y, x], cost[y - 1, x] + down[y - 1, x])
        best = cost[y, 0]
        for x in range(1, width):
            best = cost[y, x] = min(cost[y, x], best + right[y, x - 1])
    for y in range(height - 1, -1, -1):
        if y < height - 1:
            for x in range(width):
                cost[y, x] = min(cost[y, x], cost[y + 1, x] + down[y, x])
        best = cost[y, width - 1]
        for x in range(width - 2, -1, -1):
            best = cost[y, x] = min(cost[y, x], best + right[y, x])
