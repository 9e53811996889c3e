"""Tables and charts for a paper."""

import re
from collections.abc import Iterable, Mapping, Sequence

from flows.report.breakdown import breakdown_of
from flows.report.charts import breakdown_chart, charts_of
from flows.report.comparison import Comparison, compare
from flows.report.floor import floor_from
from flows.report.paper.charts import draw_chart
from flows.report.paper.figure import caption_of, draw_figure, picks_of
from flows.report.paper.formats import (
    latex_document,
    latex_figure,
    latex_on_its_own,
    to_csv,
    to_latex,
    to_markdown,
)
from flows.report.paper.main_table import MainTable
from flows.report.paper.tables import (
    breakdown_records,
    difference_records,
    score_records,
    tables_of,
)
from storage.folder import Folder
from storage.outputs import Outputs, claim_folder


def paper_files(main: MainTable, images: Sequence[str] = ()) -> dict[str, bytes]:
    """Their contents, by name. Those on one data set are from the first run that has it."""
    figure = draw_figure(main, picks_of(main, images))
    pictures = {f"comparison.{extension}": content for extension, content in figure.items()}
    caption = caption_of(is_named=bool(images), methods=len(main.rows))
    tables = {"main": main.table()}
    records: dict[str, list] = {
        "main": main.records(),
        "scores": [],
        "differences": [],
        "breakdown": [],
    }
    for stem, each in _comparisons(main).items():
        parts = breakdown_of(each)
        records["scores"] += score_records(each)
        records["differences"] += difference_records(each)
        records["breakdown"] += breakdown_records(each, parts)
        tables |= {f"{stem}-{table.key}": table for table in tables_of(each, parts)}
        floor = floor_from(each.result.fetch(each.floor_requests), each.floor_requests)
        for chart in filter(None, [*charts_of(each, floor), breakdown_chart(each, parts)]):
            for extension, content in draw_chart(chart).items():
                pictures[f"{stem}-{chart.key}.{extension}"] = content

    texts = {f"{name}.tex": to_latex(table) for name, table in tables.items()}
    texts["tables.tex"] = latex_document(list(texts.values()))
    texts["main.tex"] = latex_on_its_own(texts["main.tex"])
    # Compiling a comparison.tex would write over comparison.pdf.
    texts["figure.tex"] = latex_on_its_own(latex_figure("comparison", caption))
    texts |= {f"{name}.md": to_markdown(table) for name, table in tables.items()}
    texts |= {f"{name}.csv": to_csv(rows) for name, rows in records.items() if rows}
    return pictures | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def _comparisons(main: MainTable) -> dict[str, Comparison]:
    """For each data set, by the stem of its files."""
    firsts: dict[str, Comparison] = {}
    for run in main.runs:
        for each in compare(run.result) if run.result else ():
            firsts.setdefault(each.dataset, each)
    return dict(zip(_stems(firsts), firsts.values(), strict=True))


def write_files(folder: Folder, files: Mapping[str, bytes]) -> list[str]:
    """Returns the names of those that someone else has written or changed, which stay."""
    claim_folder(folder)
    return Outputs(folder).write_all(files, outdating=[entry.name for entry in folder.list()])


def _stems(names: Iterable[str]) -> list[str]:
    """File names that LaTeX can include, and that differ even where case does not count."""
    stems = ["-".join(re.findall("[a-z0-9]+", name.lower()))[:60] or "dataset" for name in names]
    if len(set(stems)) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
