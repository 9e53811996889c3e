"""Tables and charts for a paper."""

import re
from collections.abc import Iterable

from flows.report.charts import charts_of
from flows.report.comparison import compare
from flows.report.floor import floor_from
from flows.report.paper.charts import draw_chart
from flows.report.paper.formats import latex_document, to_csv, to_latex, to_markdown
from flows.report.paper.tables import difference_records, score_records, tables_of
from flows.results.result import Result


def paper_files(result: Result) -> dict[str, bytes]:
    """Their contents, by name."""
    comparisons = compare(result)
    fetched = result.fetch([r for each in comparisons for r in each.floor_requests])
    texts = {"scores.csv": to_csv([r for each in comparisons for r in score_records(each)])}
    if differences := [r for each in comparisons for r in difference_records(each)]:
        texts["differences.csv"] = to_csv(differences)
    files, latex = {}, []
    for stem, each in zip(_stems(c.dataset for c in comparisons), comparisons, strict=True):
        for table in tables_of(each):
            latex.append(to_latex(table))
            texts[f"{stem}-{table.key}.tex"] = latex[-1]
            texts[f"{stem}-{table.key}.md"] = to_markdown(table)
        for chart in charts_of(each, floor_from(fetched, each.floor_requests)):
            for extension, content in draw_chart(chart).items():
                files[f"{stem}-{chart.key}.{extension}"] = content
    texts["tables.tex"] = latex_document(latex)
    return files | {name: text.encode(errors="backslashreplace") for name, text in texts.items()}


def _stems(names: Iterable[str]) -> list[str]:
    """File names that LaTeX can include, and that differ even where case does not count."""
    stems = ["-".join(re.findall("[a-z0-9]+", name.lower()))[:60] or "dataset" for name in names]
    if len(set(stems)) == len(stems):
        return stems
    return [f"{number}-{stem}" for number, stem in enumerate(stems, 1)]
