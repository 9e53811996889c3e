"""Saying that a run covers only some of a data set, wherever its scores are shown."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flows.settings import Job


def subset_text(start: int, count: int, total: int | None) -> str:
    """For `count` images from the row `start` on."""
    rows = f"{start + 1:,} to {start + count:,}" if start else f"first {count:,}"
    return f"{rows} of {total:,}" if total else rows


def titled(dataset: str, subset: str | None) -> str:
    return f"{dataset} ({subset})" if subset else dataset


def fill_in_subsets(details: Mapping[str, Any], job: "Job") -> None:
    """A summary of version 0.1 names none, but its job's settings tell."""
    subsets = {}
    for spec, dataset in zip(job.datasets, details["datasets"], strict=False):
        is_cut = spec.part or dataset["images"] == job.limit
        text = subset_text(spec.part[0] if spec.part else 0, dataset["images"], None)
        subsets[dataset["name"]] = dataset.setdefault("subset", text if is_cut else None)
    for score in details["scores"]:
        score.setdefault("subset", subsets.get(score["dataset"]))
