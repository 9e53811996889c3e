"""Reports again, and a paper's tables and figures from one run or several."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from flows.errors import BadSettings
from flows.report import write_report
from flows.report.paper import paper_files, write_files
from flows.report.paper.main_table import MainTable
from flows.results.layout import REPORT_FILE
from flows.results.scored_runs import checked_metrics, open_scored
from storage.folder import Folder


class Reported(NamedTuple):
    pages: list[str]
    paper: str | None  # none where nothing was scored
    kept: list[str]  # files in `paper` that someone else has written or changed


def report_runs(
    *runs: Any,
    metrics: str | Iterable[str] = (),
    methods: Sequence[str] = (),
    images: Sequence[str] = (),
    breakdown: bool = False,
    out: Any = None,
) -> Reported:
    """Write each run's `report.html`, and `paper/` for all of them.

    Args:
        runs: Output folders of `run` or `score`, or `Result`s.
        metrics: Those under each data set. By default, those that all runs were asked for.
        methods: The rows of the table and the columns of the figure, in order. By default, all.
        images: The rows of the figure. By default, those on which the methods differ most.
        breakdown: Whether to measure the images' traits, if a run has not.
        out: The folder that gets `paper/`. By default, the first run's.
    """
    if not runs:
        raise BadSettings("give at least one run's --out")
    asked, opened = checked_metrics(metrics), open_scored(runs)
    scored = [run for run in opened if run.details["scores"]]
    if scored and not asked:
        asked = [name for name in scored[0].metrics if all(name in r.metrics for r in scored)]
    opened = [run.measuring(asked, breakdown=breakdown) for run in opened]
    results = [run.result for run in opened if run.result]
    pages = [f"{result.out.url}/{REPORT_FILE}" for result in results]
    for result in results:
        write_report(result)
    if not scored:
        return Reported(pages, None, [])
    table = MainTable([run for run in opened if run.details["scores"]], asked, methods)
    paper = (Folder(out) if out else opened[0].out) / "paper"
    return Reported(pages, paper.url, write_files(paper, paper_files(table, images)))
