"""Two runs, image by image."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from flows.errors import BadSettings
from flows.report.bootstrap import Estimate, margins, mean_of
from flows.report.sample import MOST_IMAGES, draw
from flows.report.wording import COMPARED, METRIC_WORDS, per_image_among
from flows.results.scored_runs import ScoredRun, checked_metrics, open_scored
from saliency_tasks.lighting import Light

if TYPE_CHECKING:
    from pandas import DataFrame

Name = TypeVar("Name", bound=Hashable)


class Group(NamedTuple):
    dataset: str
    method: str
    light: Light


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
        `pairs`, each with its `differences` by metric, its `gains` and `losses` and the number
        of images `changed`; and `notes`.
    """
    names = checked_metrics(metrics) or COMPARED
    if pooled := [name for name in names if name not in per_image_among(names)]:
        raise BadSettings(f"{pooled[0]} has no value for each image: use one such as mean_f")
    runs = [run.measuring(names) for run in open_scored([before, after])]
    for run in runs:
        if not run.details["scores"]:
            raise BadSettings(f"{run.out.url} has no scores: run it on images with masks")
    first, second = (_groups(run, names) for run in runs)
    pairs, alone = [], []
    for group, partner in _paired(list(first), list(second)).items():
        old, new = first[group], second.get(partner)
        if new is None or (shared := old.index.intersection(new.index).sort_values()).empty:
            alone.append((runs[0], group))
            continue
        sides = {"before": _about(group, old), "after": _about(partner, second.pop(partner))}
        # In order of their keys, so that the resamples do not depend on a run's partitions.
        pairs.append(sides | _changes(old.loc[shared], new.loc[shared], names, top))
    alone += [(runs[1], group) for group in second]
    if not pairs:
        raise BadSettings(
            "the runs have no scored image in common under one data set, method and light: "
            "give those the same names in both"
        )
    notes = [
        f"{run.out.url} has nothing to pair with {method} on {dataset} at light {light.label}."
        for run, (dataset, method, light) in alone
    ]
    if runs[0].details["stretch"] != runs[1].details["stretch"]:
        notes.append("Only one of the runs stretched its maps, which alone changes scores.")
    return {"metrics": list(names), "pairs": pairs, "notes": notes}


def _groups(run: ScoredRun, metrics: Sequence[str]) -> dict[Group, "DataFrame"]:
    """In the summary's order, each indexed by its images' keys."""
    scores = run.per_image(metrics).set_index("key")
    groups = scores.groupby(["dataset", "method", "light_kind", "light"])
    keys = [(s["dataset"], s["method"], s["light_kind"], s["light"]) for s in run.details["scores"]]
    return {Group(*key[:2], Light(*key[2:])): groups.get_group(key) for key in keys}


def _paired(ones: Sequence[Group], others: Sequence[Group]) -> dict[Group, Group]:
    """What each group would be called in the other run."""
    datasets = _partners([g.dataset for g in ones], [g.dataset for g in others])
    methods = _partners([g.method for g in ones], [g.method for g in others])
    lights = _partners([g.light for g in ones], [g.light for g in others])
    return {g: Group(datasets[g.dataset], methods[g.method], lights[g.light]) for g in ones}


def _partners(ones: Sequence[Name], others: Sequence[Name]) -> dict[Name, Name]:
    left, right = set(ones) - set(others), set(others) - set(ones)
    spare = {left.pop(): right.pop()} if len(left) == len(right) == 1 else {}
    return {name: name for name in ones} | spare


def _about(group: Group, scores: "DataFrame") -> dict[str, Any]:
    return group._asdict() | {"light": group.light.label, "scored": len(scores)}


def _changes(
    before: "DataFrame", after: "DataFrame", metrics: Sequence[str], top: int
) -> dict[str, Any]:
    """Both have the same images in the same order."""
    old, new = before[list(metrics)].to_numpy(), after[list(metrics)].to_numpy()
    gaps = new - old
    rows = draw(np.arange(len(gaps)), MOST_IMAGES)
    margin = margins(gaps[rows], share=len(rows) / len(gaps)).T
    # A value that one run lacks counts in neither mean.
    old_means, new_means = (mean_of(np.where(np.isnan(gaps), np.nan, side)) for side in (old, new))
    differences = {}
    for name, was, now, each in zip(metrics, old_means, new_means, margin, strict=True):
        gap = Estimate.around(now - was, each)
        verdict = "better" if gap.value * METRIC_WORDS[name].sign > 0 else "worse"
        differences[name] = {
            "before": float(was),
            "after": float(now),
            "difference": gap.value,
            **gap.ends(),
            "verdict": verdict if gap.excludes_zero else None,
        }

    def most(gains: np.ndarray) -> list[dict[str, Any]]:
        order = np.argsort(-gains, kind="stable")[:top]
        return [
            {"image": before["image"].iloc[at], "before": old[at, 0], "after": new[at, 0]}
            for at in order[gains[order] > 0]
        ]

    gains = gaps[:, 0] * METRIC_WORDS[metrics[0]].sign
    return {
        "n": len(gaps),
        "changed": int((np.abs(gaps) > 0).any(axis=1).sum()),
        "differences": differences,
        "gains": most(gains),
        "losses": most(-gains),
    }
