"""Orchestration: job settings, the stage graph, Dask, Prefect, the report and the command line.

Names load on first use, since workers import this package and must not import Prefect.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from flows.commands.compare import compare_runs
    from flows.commands.report import report_runs
    from flows.commands.run import run
    from flows.results.result import open_run

__all__ = ["compare_runs", "open_run", "report_runs", "run"]

_HOMES = {
    "compare_runs": "commands.compare",
    "open_run": "results.result",
    "report_runs": "commands.report",
    "run": "commands.run",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
