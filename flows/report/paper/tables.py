"""What the tables hold, whatever their format."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Any, NamedTuple

from flows.report.comparison import Comparison, Estimate, Row
from flows.report.wording import COMPARED, PER_IMAGE, RANKING, SHOWN, counted, light_name
from flows.results.subsets import titled

MOST_COLUMNS = 10  # of lights, on a page


class Cell(NamedTuple):
    text: str
    bold: bool = False


@dataclass(frozen=True)
class Table:
    key: str  # in its file's name
    caption: str
    header: list[str]
    rows: list[list[Cell]]


def tables_of(comparison: Comparison) -> list[Table]:
    return [_scores(comparison), *_against_light(comparison)]


def score_records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Every metric under every light, unrounded."""
    for row in comparison.rows:
        record = dict(row.summary)
        for metric in PER_IMAGE:
            record[f"{metric}_low"], record[f"{metric}_high"] = _ends(row.estimates[metric])
        yield record


def difference_records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for one, other in combinations(comparison.numbers, 2):
        for metric in COMPARED:
            if difference := comparison.differences.get((metric, one, other)):
                low, high = _ends(difference)
                yield {
                    "dataset": comparison.dataset,
                    "method": one,
                    "minus": other,
                    "light": comparison.light.level,
                    "light_kind": comparison.light.kind,
                    "metric": metric,
                    "difference": difference.value,
                    "low": low,
                    "high": high,
                    "subset": comparison.subset,
                }


def _ends(estimate: Estimate) -> tuple[float | None, float | None]:
    return estimate.interval or (None, None)


def _cell(comparison: Comparison, row: Row | None, metric: str) -> Cell:
    if row is None:
        return Cell("n/a")
    value = row.summary[metric]
    return Cell(f"{value:.3f}", comparison.best.get((row.light, metric)) == value)


def _scores(comparison: Comparison) -> Table:
    rows = [
        [Cell(row.method), Cell(str(row.summary["n"])), *(_cell(comparison, row, m) for m in SHOWN)]
        for row in comparison.main_rows
    ]
    images = comparison.subset or counted(comparison.rows[0].summary["images"], "image")
    caption = (
        f"Scores on {comparison.dataset} ({images}, of which n are scored) at "
        f"{light_name(comparison.light)}. Lower is better for MAE, and higher for the others. "
        f"Maps are {'' if comparison.result.job.stretch else 'not '}stretched to their full range."
    )
    return Table("scores", caption, ["Method", "n", *(m.label for m in SHOWN.values())], rows)


def _against_light(comparison: Comparison) -> Iterator[Table]:
    if len(comparison.lights) == 1:
        return
    found = {(row.method, row.light): row for row in comparison.rows}
    for kind in dict.fromkeys(light.kind for light in comparison.lights):
        of_kind = sorted(light for light in comparison.lights if light.kind == kind)
        for part, start in enumerate(range(0, len(of_kind), MOST_COLUMNS), 1):
            lights = of_kind[start : start + MOST_COLUMNS]
            rows = [
                [Cell(name), *(_cell(comparison, found.get((name, n)), RANKING) for n in lights)]
                for name in (row.method for row in comparison.main_rows)
            ]
            key = f"light-{kind}-{part}" if len(of_kind) > MOST_COLUMNS else f"light-{kind}"
            dataset = titled(comparison.dataset, comparison.subset)
            caption = f"{SHOWN[RANKING].label} on {dataset} against {kind}."
            yield Table(key, caption, ["Method", *(f"{n.level:g}" for n in lights)], rows)
