"""A run's failures, grouped by cause."""

from typing import Any

from flows.engine.failures import cause_of
from flows.errors import BadSettings
from flows.results.layout import FAILURES_FILE
from storage.folder import Folder
from storage.outputs import read_parquet

EXAMPLES = 3


def failures_by_cause(out: Folder) -> list[dict[str, Any]]:
    """The commonest cause first."""
    try:
        table = read_parquet(out, FAILURES_FILE, ["path", "stage", "reason"])
    except FileNotFoundError:
        raise BadSettings(f"{out.url} holds no finished run: give a run's --out") from None
    causes: dict[tuple[str, str], dict[str, Any]] = {}
    for row in table.to_pylist():
        stage, cause = row.pop("stage"), cause_of(row["reason"])
        new = {"stage": stage, "cause": cause, "count": 0, "examples": []}
        group = causes.setdefault((stage, cause), new)
        group["count"] += 1
        if len(group["examples"]) < EXAMPLES:
            group["examples"].append(row)
    return sorted(causes.values(), key=lambda group: -group["count"])
