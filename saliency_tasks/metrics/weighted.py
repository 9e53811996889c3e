"""The weighted F-measure of Margolin et al. (CVPR 2014)."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Map, read_only
from saliency_tasks.kernel import reordering_kernel
from saliency_tasks.metrics.cost import COST_ONE
from saliency_tasks.metrics.masks import REACH, PreparedMask

_TAPS = 2 * REACH + 1
_BLUR = cv2.getGaussianKernel(_TAPS, 5).ravel().astype(np.float32)


def weighted_f(saliency: Map, mask: PreparedMask, area: int, low: int, span: int) -> float:
    """The measure of the map `(saliency - low) / span`, where the object has `area` pixels."""
    if not area:
        return 0.0
    left, top, width, height = mask.box
    # A miss counts no more than the blur of the misses around it. For that blur, a pixel outside
    # the object takes the value of the nearest one inside.
    misses = np.zeros((height + 2 * REACH, width + 2 * REACH), np.uint8)
    tight = saliency[top : top + height, left : left + width]
    np.subtract(low + span, tight, out=misses[REACH:-REACH, REACH:-REACH])
    misses.ravel()[mask.halo[0]] = misses.take(mask.halo[1])
    cost = read_only(mask.cost)
    line = np.empty(misses.shape[1], np.float32)
    hits = max(area - _forgiven_misses(misses, cost, top, left, line) / span, 0.0)
    false_alarms = (_dot(saliency.ravel(), cost.ravel()) - low * mask.total_cost) / span / COST_ONE
    return 2 * hits / (area + hits + false_alarms)


@reordering_kernel
def _forgiven_misses(misses: Array, cost: Array, top: int, left: int, line: Array) -> float:
    """The sum over the object of each miss or its blurred neighbourhood, whichever is less."""
    total = 0.0
    for y in range(misses.shape[0] - 2 * REACH):
        for x in range(misses.shape[1]):
            blurred = np.float32(0)
            for tap in range(_TAPS):
                blurred += _BLUR[tap] * np.float32(misses[y + tap, x])
            line[x] = blurred
        row_cost = cost[top + y][left:]
        row_total = np.float32(0)
        for x in range(misses.shape[1] - 2 * REACH):
            blurred = np.float32(0)
            for tap in range(_TAPS):
                blurred += _BLUR[tap] * line[x + tap]
            miss = np.float32(misses[y + REACH, x + REACH])
            least = blurred if blurred < miss else miss
            row_total += least if row_cost[x] == 0 else np.float32(0)
        total += float(row_total)
    return total


@reordering_kernel
def _dot(values: Array, weights: Array) -> int:
    total = 0
    for index in range(len(values)):
        total += values[index] * np.int64(weights[index])
    return total
