"""The layout of one image's scores.

A row holds the scalars of `METRICS`, then the counts of each map level outside the mask, then
those inside it. Every curve follows from the counts, and they compress well.
"""

from saliency_tasks.arrays import Array

METRICS = (
    "mae",
    "s_measure",
    "weighted_f",
    "best_f",
    "best_precision",
    "mean_f",
    "mean_e",
    "auc",
    "adaptive_f",
    "adaptive_e",
    "adaptive_precision",
    "adaptive_recall",
    "adaptive_iou",
)
"""The metrics of one image. Over a data set, each is the mean."""

SUMMARY_METRICS = ("max_f", "pooled_f", "max_e", *METRICS, "mae_std")
"""The metrics of a data set. The first three take one threshold for all of its images."""

CURVES = ("precision", "recall", "f", "e")
LEVELS = 256
ROW_WIDTH = len(METRICS) + 2 * LEVELS


def object_sizes(rows: Array) -> Array:
    """For each row, the share of the mask that is object."""
    counts = rows[:, len(METRICS) :]
    return counts[:, LEVELS:].sum(axis=1) / counts.sum(axis=1)
