"""The report of a run, and its tables and figures for a paper.

    sample, bootstrap, floor    the numbers beyond the summary, each at a bounded cost
    comparison                  those numbers for one data set
    charts                      what to plot, as data; `svg` and `paper.figures` draw it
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
    from flows.results.files import REPORT_FILE

    result.out.write(REPORT_FILE, render_page(result).encode(errors="backslashreplace"))


def write_paper(result: "Result") -> None:
    """Write LaTeX, Markdown and CSV tables and PDF and PNG figures to `paper/` in that folder."""
    from flows.report.paper import paper_files
    from storage.outputs import claim_files, claim_folder, release_files

    folder = result.out / "paper"
    claim_folder(folder)
    files = paper_files(result)
    claim_files(folder, files)
    release_files(folder, {entry.name for entry in folder.list()} - set(files))
    for name, content in files.items():
        folder.write(name, content)
