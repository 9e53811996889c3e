"""What follows from cutting a map at each threshold: precision, recall, F, E and the ROC area.

F is Achanta et al.'s (CVPR 2009); E is the enhanced alignment of Fan et al. (IJCAI 2018).
"""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.metrics.rows import CURVES, LEVELS, METRICS

BETA_SQUARED = 0.3
FIXED_ONE = 2**32
"""Sums over images count in units of 1 / FIXED_ONE, since integers add alike in any order."""

_FIRST_COUNT = len(METRICS)


def threshold_scores(counts: Array, merged: Array, adaptive: int) -> dict[str, float]:
    """The threshold metrics of one image.

    Args:
        counts: (2, 256) pixels of each map value, outside and inside the mask.
        merged: The same by stretched level.
        adaptive: The lowest map value that reaches the adaptive threshold.
    """
    precision, _, f, e = curves_of(merged)
    best = f.argmax()
    outside, inside = counts.sum(axis=1).tolist()
    false_alarms, hits = counts[:, adaptive:].sum(axis=1).tolist()
    # With the map reduced to two levels, the upper one's point on each curve is the adaptive one.
    binary = np.zeros((2, LEVELS))
    binary[:, :2] = (outside - false_alarms, false_alarms), (inside - hits, hits)
    cut = dict(zip(CURVES, curves_of(binary)[:, 1].tolist(), strict=True))
    return {
        "best_f": f[best],
        "best_precision": precision[best],
        "mean_f": f.sum() / LEVELS,
        "mean_e": e.sum() / LEVELS,
        "auc": _roc_area(merged) / (inside * outside) if inside and outside else 0.5,
        "adaptive_iou": hits / max(inside + false_alarms, 1),
        **{f"adaptive_{name}": value for name, value in cut.items()},
    }


def curves_of(counts: Array) -> Array:
    """The (4, 256) `CURVES` by threshold, from float64 (2, 256) counts by level."""
    curves = np.empty((len(CURVES), LEVELS))
    _fill_curves(counts.ravel(), np.empty((2, LEVELS)), curves)
    return curves


def sum_curves(rows: Array) -> Array:
    """The (4, 256) sums of the rows' `CURVES`, in fixed point."""
    sums = np.zeros((len(CURVES), LEVELS), np.int64)
    _add_curves(rows, np.empty(2 * LEVELS), np.empty((2, LEVELS)), np.empty(sums.shape), sums)
    return sums


def _roc_area(counts: Array) -> float:
    """The pairs of an inside and an outside pixel that the map ranks rightly; ties count half."""
    outside, inside = counts
    return float(inside @ (outside.cumsum() - outside / 2))


@kernel
def _alignment(predicted: float, actual: float) -> float:
    """Enhanced alignment of two values, each less its own map's mean."""
    agreement = (predicted + actual) ** 2 / (predicted**2 + actual**2)
    return agreement**2 / 4


@kernel
def _fill_curves(counts: Array, reached: Array, curves: Array) -> None:
    outside = inside = 0.0
    for level in range(LEVELS - 1, -1, -1):
        outside += counts[level]
        inside += counts[LEVELS + level]
        reached[0, level] = outside
        reached[1, level] = inside
    per_pixel = 1 / (inside + outside)
    per_inside = 1 / max(inside, 1.0)
    per_freedom = 1 / max(inside + outside - 1, 1.0)
    area = inside * per_pixel
    one_class = inside == 0 or outside == 0
    for level in range(LEVELS):
        false_alarms, hits = reached[0, level], reached[1, level]
        predicted = false_alarms + hits
        share = predicted * per_pixel
        aligned = (
            hits * _alignment(1 - share, 1 - area)
            + false_alarms * _alignment(1 - share, -area)
            + (inside - hits) * _alignment(-share, 1 - area)
            + (outside - false_alarms) * _alignment(-share, -area)
        )
        correct = hits + outside - false_alarms
        curves[0, level] = hits / max(predicted, 1.0)
        curves[1, level] = hits * per_inside
        curves[2, level] = (1 + BETA_SQUARED) * hits / max(BETA_SQUARED * inside + predicted, 0.1)
        curves[3, level] = (correct if one_class else aligned) * per_freedom


@kernel
def _add_curves(rows: Array, counts: Array, reached: Array, curves: Array, sums: Array) -> None:
    for row in range(rows.shape[0]):
        for index in range(2 * LEVELS):
            counts[index] = rows[row, _FIRST_COUNT + index]
        _fill_curves(counts, reached, curves)
        for curve in range(curves.shape[0]):
            for level in range(LEVELS):
                sums[curve, level] += int(curves[curve, level] * FIXED_ONE + 0.5)
