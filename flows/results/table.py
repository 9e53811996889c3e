"""The closing table of scores, as text."""

from collections.abc import Mapping, Sequence
from typing import Any

from saliency_tasks.lighting import Light

HEADLINE = ("max_f", "pooled_f", "best_f", "adaptive_f", "s_measure", "weighted_f", "max_e", "mae")


def score_table(scores: Sequence[Mapping[str, Any]]) -> tuple[list[str], list[list[str]]]:
    """The header and the rows."""
    rows = [
        [
            row["dataset"],
            row["method"],
            Light(row["light_kind"], row["light"]).label,
            f"{row['n']}/{row['images']}",
            *(f"{row[metric]:.4f}" for metric in HEADLINE),
        ]
        for row in scores
    ]
    return ["dataset", "method", "light", "scored", *HEADLINE], rows
