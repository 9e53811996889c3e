"""The scores of one map against one mask."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Map, as_map, read_only, resize
from saliency_tasks.kernel import kernel
from saliency_tasks.metrics.extras import (
    evaluate_extras,
    extras_among,
    metric_names,
    prepare_extras,
)
from saliency_tasks.metrics.masks import PreparedMask, prepare_mask
from saliency_tasks.metrics.rows import LEVELS, METRICS, ROW_WIDTH
from saliency_tasks.metrics.structure import s_measure
from saliency_tasks.metrics.thresholds import curves_of, threshold_scores
from saliency_tasks.metrics.weighted import weighted_f

_VALUES = np.arange(LEVELS)
# Neighbouring pixels use separate histograms, since adding to one counter in a row is slow.
_LANES = 4


def score(
    saliency: ArrayLike, mask: ArrayLike, *, stretch: bool = True, metrics: str | Iterable[str] = ()
) -> dict[str, float]:
    """The metrics of one (H, W) map against its mask, by name.

    Args:
        saliency: Floats in [0, 1], uint8, uint16 or bool. It is scored at 8 bits, as it would be
            saved, and resized bilinearly if the mask has another size.
        mask: Booleans, 0/1, or grey levels, of which those above 128/255 are the object.
        stretch: Whether a map that is not constant is first stretched to its full range.
        metrics: Those of `EXTRA_METRICS` to compute as well.

    For one image `max_f`, `pooled_f` and `best_f` are the same number.
    """
    saliency, prepared = as_map(saliency), prepare_mask(mask)
    row = evaluate(saliency, prepared, stretch=stretch)
    scores = dict(zip(METRICS, row[: len(METRICS)].tolist(), strict=True))
    if extras := extras_among(metric_names(metrics)):
        values = evaluate_extras(saliency, prepare_extras(prepared.inside, extras), stretch=stretch)
        scores.update(zip(extras, values.tolist(), strict=True))
    *_, e = curves_of(row[len(METRICS) :].reshape(2, LEVELS))
    best_f = scores["best_f"]
    return {"max_f": best_f, "pooled_f": best_f, "max_e": float(e.max()), **scores}


def evaluate(saliency: Map, prepared: PreparedMask, *, stretch: bool = True) -> Array:
    """The float64 row of one uint8 map: its `METRICS`, then the counts that the curves need.

    A map of another size is resized bilinearly. With `stretch`, a map that is not constant is
    then stretched to its full range.
    """
    if saliency.dtype != np.uint8 or saliency.ndim != 2:
        raise ValueError(f"a map must be uint8 (H, W), not {saliency.dtype} {saliency.shape}")
    saliency = read_only(resize(saliency, prepared.shape))
    lanes = np.zeros((4, _LANES, 2 * LEVELS), np.uint32)
    cells = np.empty(saliency.shape[1], np.uint16)
    _count(saliency, read_only(prepared.cost), *prepared.split, cells, lanes.reshape(4, -1))
    by_quadrant = lanes.sum(axis=1, dtype=np.uint32).astype(np.int64).reshape(4, 2, LEVELS)
    counts = by_quadrant.sum(axis=0)

    present = (counts[0] + counts[1]).nonzero()[0]
    low, high = int(present[0]), int(present[-1])
    if low == high or not stretch:
        low, high = 0, LEVELS - 1
    span, size, area = high - low, saliency.size, int(counts[1].sum())
    false_alarms, hits = (counts @ (_VALUES - low)).tolist()
    twice_mean = -(-2 * (false_alarms + hits) // size)  # rounded up

    row = np.empty(ROW_WIDTH)
    merged = row[len(METRICS) :].reshape(2, LEVELS)
    levels = _stretched_levels(low, high)
    for side in range(2):
        merged[side] = np.bincount(levels, counts[side, low : high + 1], LEVELS)
    scores = {
        "mae": (false_alarms + span * area - hits) / (span * size),
        "s_measure": s_measure(by_quadrant, low, span),
        "weighted_f": weighted_f(saliency, prepared, area, low, span),
        **threshold_scores(counts, merged, low + min(twice_mean, span)),
    }
    row[: len(METRICS)] = [scores[name] for name in METRICS]
    return row


def _stretched_levels(low: int, high: int) -> Array:
    """The level of each value from `low` to `high`, rounded step by step as PySODMetrics does."""
    values = _VALUES[low : high + 1] / 255
    return ((values - values[0]) / (values[-1] - values[0]) * 255).astype(np.intp)


@kernel
def _count(
    saliency: Array, cost: Array, split_y: int, split_x: int, cells: Array, counts: Array
) -> None:
    """Count by quadrant, then lane, class and value. Finding a row's cells first vectorises."""
    height, width = saliency.shape
    for y in range(height):
        for x in range(width):
            cells[x] = (2 * (x & (_LANES - 1)) + (cost[y, x] == 0)) * LEVELS + saliency[y, x]
        for side in range(2):
            part = cells[split_x:] if side else cells[:split_x]
            table = counts[2 * (y >= split_y) + side]
            for x in range(len(part)):
                table[part[x]] += 1
