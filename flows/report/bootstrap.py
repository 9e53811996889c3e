"""Percentile bootstrap intervals of means (Efron and Tibshirani, 1993)."""

import numpy as np

from saliency_tasks.arrays import Array

RESAMPLES = 1000
SEED = 0
_AT_ONCE = 50  # resamples


def mean_of(values: Array) -> Array:
    """The mean over the first axis of what is not NaN, or NaN if all is."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, axis=0, dtype=np.float64) / np.isfinite(values).sum(axis=0)


def margins(values: Array, *, share: float = 1) -> Array:
    """(2, ...): how far the ends of each mean's 95% interval lie from it. The first is negative.

    Args:
        values: (images, ...), with NaN where there is no value. Fewer than two give no interval.
        share: What part of the data set these images are. The margins are those of its mean,
            as they shrink with the square root of the count.
    """
    count, table = len(values), values.reshape(len(values), -1)
    present = np.isfinite(table).astype(np.float32)
    centred = np.nan_to_num(table - mean_of(table).astype(np.float32), copy=False)
    random = np.random.default_rng(SEED)
    shifts = np.empty((RESAMPLES, table.shape[1]), np.float32)
    for start in range(0, RESAMPLES, _AT_ONCE):
        draws = random.integers(count, size=(_AT_ONCE, count), dtype=np.int32)
        weights = np.array([np.bincount(draw, minlength=count) for draw in draws], np.float32)
        shifts[start : start + _AT_ONCE] = weights @ centred / np.maximum(weights @ present, 1)
    ends = np.quantile(shifts, [0.025, 0.975], axis=0) * np.sqrt(share)
    ends[:, present.sum(axis=0) < 2] = np.nan
    return ends.reshape(2, *values.shape[1:])
