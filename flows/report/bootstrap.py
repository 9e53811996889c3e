"""Percentile bootstrap intervals of means (Efron and Tibshirani, 1993)."""

from typing import NamedTuple

import numpy as np

from saliency_tasks.arrays import Array

RESAMPLES = 1000
SEED = 0
_AT_ONCE = 50  # resamples


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None

    @classmethod
    def around(cls, value: float, margin: Array) -> "Estimate":
        low, high = (value + margin).tolist()
        return cls(float(value), (low, high) if np.isfinite(low) else None)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, self.interval and (-self.interval[1], -self.interval[0]))

    def ends(self, prefix: str = "") -> dict[str, float | None]:
        """As columns of a table."""
        low, high = self.interval or (None, None)
        return {f"{prefix}low": low, f"{prefix}high": high}

    @property
    def excludes_zero(self) -> bool:
        return self.interval is not None and (self.interval[0] > 0 or self.interval[1] < 0)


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
    shifts = resampled(values.reshape(len(values), -1))
    return margins_of(shifts, share=share).reshape(2, *values.shape[1:])


def margins_of(shifts: Array, *, share: float = 1) -> Array:
    return np.quantile(shifts, [0.025, 0.975], axis=0) * np.sqrt(share)


def resampled(table: Array) -> Array:
    """(`RESAMPLES`, columns): how far each resample's mean lies from the column's own."""
    count = len(table)
    present = np.isfinite(table).astype(np.float32)
    centred = np.nan_to_num(table - mean_of(table).astype(np.float32), copy=False)
    random = np.random.default_rng(SEED)
    shifts = np.empty((RESAMPLES, table.shape[1]), np.float32)
    for start in range(0, RESAMPLES, _AT_ONCE):
        draws = random.integers(count, size=(_AT_ONCE, count), dtype=np.int32)
        weights = np.array([np.bincount(draw, minlength=count) for draw in draws], np.float32)
        shifts[start : start + _AT_ONCE] = weights @ centred / np.maximum(weights @ present, 1)
    shifts[:, present.sum(axis=0) < 2] = np.nan
    return shifts
