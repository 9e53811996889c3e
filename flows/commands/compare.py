"""Two runs, image by image."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from flows.errors import BadSettings
from flows.report.bootstrap import Estimate, margins, mean_of
from flows.report.sample import MOST_IMAGES, draw
from flows.report.wording import COMPARED, METRIC_WORDS
from flows.results.scored_runs import ScoredRun, checked_metrics, open_scored
from saliency_tasks.lighting import Light
from saliency_tasks.metrics import EXTRA_METRICS, METRICS

if TYPE_CHECKING:
    from pandas import DataFrame

Name = TypeVar("Name", bound=Hashable)


def compare_runs(
    before: Any, after: Any, *, metrics: str | Iterable[str] = (), top: int = 5
) -> dict[str, Any]:
    """The second run minus the first, on the images that both have scored.

    Data sets, methods and lights pair by name. Where each run has one left over, those two pair.

    Args:
        before, after: Output folders of `run` or `score`, or `Result`s.
        metrics: Means of per-image values. The first ranks the images that changed most.
        top: How many of those to list in each direction.

    Returns:
        `pairs`, each with its `differences` by metric and its `gains` and `losses`, and `notes`.
    """
    names = checked_metrics(metrics) or COMPARED
    if pooled := [name for name in names if name not in (*METRICS, *EXTRA_METRICS)]:
        raise BadSettings(f"{pooled[0]} has no value for each image: use one such as mean_f")
    runs = [run.measuring(names) for run in open_scored([before, after])]
    for run in runs:
        if not run.details["scores"]:
            raise BadSettings(f"{run.out.url} has no scores: run it on images with masks")
    first, second = (_groups(run, names) for run in runs)
    partners = [_partners(*([key[n] for key in run] for run in (first, second))) for n in range(3)]
    pairs, alone = [], []
    for key, old in first.items():
        other = tuple(partner.get(part) for partner, part in zip(partners, key, strict=True))
        both = old.merge(second[other], on="key", suffixes=("", "'")) if other in second else ()
        if len(both):
            sides = {"before": _about(key, old), "after": _about(other, second.pop(other))}
            pairs.append(sides | _changes(both, names, top))
        else:
            alone.append((runs[0], key))
    if not pairs:
        raise BadSettings(
            "the runs have no scored image in common under one data set, method and light: "
            "give those the same names in both"
        )
    notes = [
        f"{run.out.url} has nothing to pair with {method} on {dataset} at light {light.label}."
        for run, (dataset, method, light) in [*alone, *((runs[1], key) for key in second)]
    ]
    if runs[0].details["stretch"] != runs[1].details["stretch"]:
        notes.append("Only one of the runs stretched its maps, which alone changes scores.")
    return {"metrics": list(names), "pairs": pairs, "notes": notes}


def _groups(run: ScoredRun, metrics: Sequence[str]) -> dict[tuple[Any, ...], "DataFrame"]:
    groups = run.per_image(metrics).groupby(["dataset", "method", "light_kind", "light"])
    keys = [(s["dataset"], s["method"], s["light_kind"], s["light"]) for s in run.details["scores"]]
    return {(*key[:2], Light(*key[2:])): groups.get_group(key) for key in keys}


def _partners(ones: Sequence[Name], others: Sequence[Name]) -> dict[Name, Name]:
    left, right = set(ones) - set(others), set(others) - set(ones)
    spare = {left.pop(): right.pop()} if len(left) == len(right) == 1 else {}
    return {name: name for name in ones} | spare


def _about(key: tuple[Any, ...], scores: "DataFrame") -> dict[str, Any]:
    dataset, method, light = key
    return {"dataset": dataset, "method": method, "light": light.label, "scored": len(scores)}


def _changes(both: "DataFrame", metrics: Sequence[str], top: int) -> dict[str, Any]:
    both = both.sort_values("key")  # the resamples must not depend on a run's partitions
    old, new = (both[[name + mark for name in metrics]].to_numpy() for mark in ("", "'"))
    gaps = new - old
    rows = draw(np.arange(len(both)), MOST_IMAGES)
    margin = margins(gaps[rows], share=len(rows) / len(both)).T
    old_means, new_means = (mean_of(side + 0 * gaps).tolist() for side in (old, new))
    differences = {}
    for name, was, now, each in zip(metrics, old_means, new_means, margin, strict=True):
        gap = Estimate.around(now - was, each)
        low, high = gap.interval or (None, None)
        verdict = "better" if gap.value * METRIC_WORDS[name].sign > 0 else "worse"
        differences[name] = {"before": was, "after": now, "difference": gap.value}
        differences[name] |= {"low": low, "high": high}
        differences[name]["verdict"] = verdict if gap.excludes_zero else None

    def most(gains: np.ndarray) -> list[dict[str, Any]]:
        order = np.argsort(-gains, kind="stable")[:top]
        return [
            {"image": both["image"].iloc[at], "before": old[at, 0], "after": new[at, 0]}
            for at in order[gains[order] > 0]
        ]

    gains = gaps[:, 0] * METRIC_WORDS[metrics[0]].sign
    return {
        "n": len(both),
        "differences": differences,
        "gains": most(gains),
        "losses": most(-gains),
    }
