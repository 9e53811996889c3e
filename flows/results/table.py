"""The closing table of scores, as text."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from math import nan
from statistics import fmean
from typing import Any

from flows.results.subsets import titled
from saliency_tasks.lighting import Light, normal_among
from saliency_tasks.metrics.extras import extras_among

HEADLINE = ("max_f", "pooled_f", "best_f", "adaptive_f", "s_measure", "weighted_f", "max_e", "mae")
MOST_ROWS = 24


def score_table(scores: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows. A long table shows normal light, and the mean over all lights."""
    by_method = defaultdict(list)
    for score in scores:
        by_method[score["dataset"], score["method"]].append(score)
    rows, metrics = [], [*HEADLINE, *extras_among(key for score in scores for key in score)]
    for group in by_method.values():
        is_short = len(scores) <= MOST_ROWS or len(group) <= 2
        lights = [Light(score["light_kind"], score["light"]) for score in group]
        for score, light in zip(group, lights, strict=True):
            if is_short or light == normal_among(lights):
                rows.append(_row(light.label, [score], metrics))
        if not is_short:
            rows.append(_row(f"mean of {len(group)}", group, metrics))
    return ["dataset", "method", "light", "scored", *metrics], rows


def empty_masks_note(scores: Sequence[Mapping[str, Any]]) -> str:
    """For the scores of one data set. Version 0.1 did not count empty masks."""
    fullest = max(scores, key=lambda score: score["n"])
    if not (empty := fullest.get("empty_masks")):
        return ""
    return (
        f"{empty:,} of {fullest['n']:,} masks {'is' if empty == 1 else 'are'} empty, where even a "
        f"perfect map has F, Dice and IoU 0. Means cannot pass {1 - empty / fullest['n']:.3f}."
    )


def _row(light: str, scores: Sequence[Mapping[str, Any]], metrics: Sequence[str]) -> list[str]:
    first, fewest = scores[0], min(score["n"] for score in scores)
    means = (f"{fmean(score.get(metric, nan) for score in scores):.4f}" for metric in metrics)
    return [
        titled(first["dataset"], first.get("subset")),
        first["method"],
        light,
        f"{fewest}/{first['images']}",
        *means,
    ]
