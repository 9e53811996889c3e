"""The closing table of scores, as text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from flows.results.subsets import titled
from saliency_tasks.lighting import Light

HEADLINE = ("max_f", "pooled_f", "best_f", "adaptive_f", "s_measure", "weighted_f", "max_e", "mae")
MOST_ROWS = 24


def score_table(scores: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. A long table shows normal light, and the mean over all lights."""
    by_method = defaultdict(list)
    for score in scores:
        by_method[score["dataset"], score["method"]].append(score)
    rows = []
    for group in by_method.values():
        is_short = len(scores) <= MOST_ROWS or len(group) <= 2
        for score in group:
            light = Light(score["light_kind"], score["light"])
            if is_short or light == Light():
                rows.append(_row(light.label, [score]))
        if not is_short:
            rows.append(_row(f"mean of {len(group)}", group))
    return ["dataset", "method", "light", "scored", *HEADLINE], rows


def _row(light: str, scores: Sequence[Mapping[str, Any]]) -> list[str]:
    first, fewest = scores[0], min(score["n"] for score in scores)
    means = (f"{fmean(score[metric] for score in scores):.4f}" for metric in HEADLINE)
    return [
        titled(first["dataset"], first.get("subset")),
        first["method"],
        light,
        f"{fewest}/{first['images']}",
        *means,
    ]
