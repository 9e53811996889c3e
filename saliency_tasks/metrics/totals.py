"""Scores of a data set, gathered row by row."""

from collections import Counter
from math import sqrt

import numpy as np

from saliency_tasks.arrays import Array, read_only
from saliency_tasks.metrics.rows import CURVES, LEVELS, METRICS, ROW_WIDTH, object_sizes
from saliency_tasks.metrics.thresholds import BETA_SQUARED, FIXED_ONE, sum_curves


class Totals:
    """Sums up to a billion rows of `evaluate`, in constant memory.

    The results are the same to the last bit however the rows are ordered or grouped.
    """

    def __init__(self) -> None:
        self.n = 0
        self.empty_masks = 0
        self._scalars = np.zeros(len(METRICS), np.int64)
        self._curves = np.zeros((len(CURVES), LEVELS), np.int64)
        self._squared_mae = 0
        self._extra_sums, self._extra_counts = Counter[str](), Counter[str]()

    def add(self, rows: Array) -> None:
        """Count in (n, `ROW_WIDTH`) rows."""
        rows = read_only(np.asarray(rows, np.float64))
        if rows.ndim != 2 or rows.shape[1] != ROW_WIDTH:
            raise ValueError(f"rows of scores must have shape (n, {ROW_WIDTH}), not {rows.shape}")
        scalars = np.rint(rows[:, : len(METRICS)] * FIXED_ONE).astype(np.int64)
        self.n += len(rows)
        self.empty_masks += int(np.count_nonzero(object_sizes(rows) == 0))
        self._scalars += scalars.sum(axis=0)
        self._curves += sum_curves(rows)
        self._squared_mae += sum(mae * mae for mae in scalars[:, METRICS.index("mae")].tolist())

    def add_extra(self, metric: str, values: Array) -> None:
        """Count in some images' values of one of `EXTRA_METRICS`."""
        self._extra_sums[metric] += sum(round(value * FIXED_ONE) for value in values.tolist())
        self._extra_counts[metric] += len(values)

    def __add__(self, other: "Totals") -> "Totals":
        total = Totals()
        vars(total).update((name, own + getattr(other, name)) for name, own in vars(self).items())
        return total

    def curves(self) -> dict[str, Array]:
        """Mean `precision`, `recall`, `f` and `e`; entry t is for the pixels at level t or more."""
        return dict(zip(CURVES, self._mean(self._curves), strict=True))

    def summary(self) -> dict[str, float]:
        """Each of `SUMMARY_METRICS`, and the extra ones that were added."""
        precision, recall, f, e = self._mean(self._curves)
        pooled = (1 + BETA_SQUARED) * precision * recall
        np.divide(pooled, BETA_SQUARED * precision + recall, out=pooled, where=pooled > 0)
        mae = int(self._scalars[METRICS.index("mae")])
        return {
            "max_f": float(f.max()),
            "pooled_f": float(pooled.max()),
            "max_e": float(e.max()),
            **dict(zip(METRICS, self._mean(self._scalars).tolist(), strict=True)),
            "mae_std": sqrt(self.n * self._squared_mae - mae**2) / (self.n * FIXED_ONE),
            **{
                metric: self._extra_sums[metric] / (count * FIXED_ONE)
                for metric, count in (+self._extra_counts).items()
            },
        }

    def _mean(self, sums: Array) -> Array:
        if not self.n:
            raise ValueError("no image was scored, so there is no mean")
        return sums / float(self.n * FIXED_ONE)
