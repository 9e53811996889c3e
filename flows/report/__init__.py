"""The report of a run, and its tables and charts for a paper.

    sample, bootstrap, floor    the numbers beyond the summary, each at a bounded cost
    comparison, breakdown       those numbers for one data set, and for groups of its images
    charts                      what to draw, as data
    previews, gallery           small stored pictures, and which of them to show
    page, templates             report.html
    paper                       the folder paper/

Workers import this package for `previews`, so it loads the rest on first use.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from flows.results.result import Result


def write_report(result: "Result") -> None:
    """Write `report.html` to the run's output folder."""
    from flows.report.page import render_page
    from flows.results.layout import REPORT_FILE
    from storage.outputs import Outputs

    page = render_page(result).encode(errors="backslashreplace")
    Outputs(result.out).write(REPORT_FILE, page)
