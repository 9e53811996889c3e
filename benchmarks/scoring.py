"""Scoring against PySODMetrics, in time and in value, on real maps."""

import warnings
from pathlib import Path

import numpy as np
import py_sod_metrics

from benchmarks.timing import print_table, sample, seconds_each, use_one_core
from saliency_tasks import score
from saliency_tasks.metrics import evaluate, prepare_mask

SHARING = 20  # maps to a mask, as under the 20 gains


def reference_scores(saliency: np.ndarray, mask: np.ndarray) -> dict[str, float]:
    """PySODMetrics' MAE, F, S, E and weighted F of a uint8 map and mask, under our names."""
    results = {}
    with warnings.catch_warnings(action="ignore"):
        for name in ("MAE", "Fmeasure", "Smeasure", "Emeasure", "WeightedFmeasure"):
            measure = getattr(py_sod_metrics, name)()
            measure.step(saliency, mask)
            results |= measure.get_results()
    f, e = results["fm"], results["em"]
    return {
        "mae": results["mae"],
        "s_measure": results["sm"],
        "weighted_f": results["wfm"],
        "max_f": f["curve"].max(),
        "mean_f": f["curve"].mean(),
        "adaptive_f": f["adp"],
        "max_e": e["curve"].max(),
        "mean_e": e["curve"].mean(),
        "adaptive_e": e["adp"],
    }


def _score_sharing(pair: tuple[np.ndarray, np.ndarray]) -> None:
    prepared = prepare_mask(pair[1] > 128)
    for _ in range(SHARING):
        evaluate(pair[0], prepared)


def main(data: Path) -> None:
    use_one_core()
    masks = sample(data / "ECSSD" / "ground_truth_mask", 40, "L")
    pairs = list(zip(sample(data / "ECSSD-maps" / "HS", 40, "L"), masks, strict=True))
    peer = seconds_each(lambda pair: reference_scores(*pair), pairs)
    ours = {
        "Score one map": seconds_each(lambda pair: score(*pair), pairs),
        f"Score a map, {SHARING} to a mask": seconds_each(_score_sharing, pairs) / SHARING,
    }
    print_table(
        ["Work", "PySODMetrics, ms", "Ours, ms", "Times as fast"],
        [(work, 1e3 * peer, 1e3 * seconds, peer / seconds) for work, seconds in ours.items()],
    )

    both = [(score(*pair), reference_scores(*pair)) for pair in pairs]
    print_table(
        ["Metric", "Largest difference from PySODMetrics"],
        [(name, max(abs(ours[name] - peer[name]) for ours, peer in both)) for name in both[0][1]],
    )
