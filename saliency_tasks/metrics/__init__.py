"""The metrics of salient object detection, with the defaults of PySODMetrics.

`prepare_mask` once for each mask, `evaluate` for each map, and `Totals` over a data set.
`score` does all three for one pair of arrays, and an `Evaluator` for batches of them.
"""

from saliency_tasks.metrics.evaluation import evaluate, score
from saliency_tasks.metrics.evaluator import Evaluator
from saliency_tasks.metrics.extras import EXTRA_METRICS
from saliency_tasks.metrics.masks import PreparedMask, prepare_mask
from saliency_tasks.metrics.rows import METRICS, ROW_WIDTH, SUMMARY_METRICS
from saliency_tasks.metrics.totals import Totals

__all__ = [
    "EXTRA_METRICS",
    "METRICS",
    "ROW_WIDTH",
    "SUMMARY_METRICS",
    "Evaluator",
    "PreparedMask",
    "Totals",
    "evaluate",
    "prepare_mask",
    "score",
]
