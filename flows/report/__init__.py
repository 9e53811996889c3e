"""The report of a run."""

from flows.results.result import Result


def write_report(result: Result) -> None:
    pass


def write_paper(result: Result) -> None:
    pass
