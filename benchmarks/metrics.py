"""Each metric alone in PySODMetrics, beside all of ours, which share one pass over the pixels."""

import warnings
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import py_sod_metrics as peer

from benchmarks.three_sizes import COLUMNS, at_three_sizes, milliseconds
from benchmarks.timing import print_table, use_one_core
from saliency_tasks import score
from saliency_tasks.metrics import evaluate, prepare_mask


def handled(*handlers: Any, curve: bool = False) -> Any:
    """A measure of PySODMetrics' second interface: at every threshold, or at the adaptive one."""
    chosen = {each.__name__: each(with_dynamic=curve, with_adaptive=not curve) for each in handlers}
    return partial(peer.FmeasureV2, chosen)


PEERS = {
    "`mae`": peer.MAE,
    "`s_measure`": peer.Smeasure,
    "`weighted_f`": peer.WeightedFmeasure,
    "`max_f`, `pooled_f`, `best_f`, `best_precision`, `mean_f`, `adaptive_f`": peer.Fmeasure,
    "`max_e`, `mean_e`, `adaptive_e`": peer.Emeasure,
    "`adaptive_precision`": handled(peer.PrecisionHandler),
    "`adaptive_recall`": handled(peer.RecallHandler),
    "`adaptive_iou`": handled(peer.IOUHandler),
    "`auc`": handled(peer.TPRHandler, peer.FPRHandler, curve=True),
}


def step(measure: Any, case: tuple[np.ndarray, np.ndarray, Any]) -> None:
    with warnings.catch_warnings(action="ignore"):
        measure().step(*case[:2])


def main(data: Path) -> None:
    use_one_core()
    maps = at_three_sizes(data / "ECSSD-maps" / "HS", "L")
    masks = at_three_sizes(data / "ECSSD" / "ground_truth_mask", "L")
    cases = [
        [(saliency, mask, prepare_mask(mask > 128)) for saliency, mask in zip(*sized, strict=True)]
        for sized in zip(maps, masks, strict=True)
    ]
    work = {
        "One histogram of the map, in NumPy": lambda case: np.bincount(case[0].ravel()),
        "All metrics: `score`": lambda case: score(*case[:2]),
        "All metrics, with the mask prepared": lambda case: evaluate(case[0], case[2]),
        **{f"PySODMetrics: {names}": partial(step, measure) for names, measure in PEERS.items()},
    }
    print_table(["", *COLUMNS], ([name, *milliseconds(each, cases)] for name, each in work.items()))
