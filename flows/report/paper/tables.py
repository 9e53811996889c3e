"""What the tables hold, whatever their format."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations, product
from math import isfinite
from typing import Any, NamedTuple

from flows.report.breakdown import Part
from flows.report.comparison import Comparison, Row
from flows.report.wording import (
    METRIC_WORDS,
    RANKING,
    SHOWN,
    TRAITS,
    counted,
    light_name,
    traits_note,
)
from flows.results.subsets import titled
from saliency_tasks.lighting import KINDS

MOST_COLUMNS = 10  # of lights, on a page
DASH = "\N{EN DASH}"


class Cell(NamedTuple):
    text: str
    bold: bool = False
    underlined: bool = False
    mark: str = ""  # that the caption explains


@dataclass(frozen=True)
class Table:
    key: str  # in its file's name
    caption: str
    header: list[str]
    rows: list[list[Cell]]
    groups: Sequence[tuple[str, int]] = ()  # titles over so many columns each, after the first
    symbols: Mapping[str, str] = field(default_factory=dict)  # LaTeX for some of the header


def ranked(values: Sequence[float | None], metric: str, apart: Sequence[int] = ()) -> list[Cell]:
    """One column. Scores that print alike share their rank, and the rows `apart` have none."""
    words = METRIC_WORDS[metric]
    texts = [words.text(v) if v is not None and isfinite(v) else DASH for v in values]
    rivals = [DASH if row in apart else text for row, text in enumerate(texts)]
    scores = [text for text in rivals if text != DASH]
    order = sorted(set(scores), key=float, reverse=words.sign > 0) if len(scores) > 1 else []
    return [Cell(t, r in order[:1], r in order[1:2]) for t, r in zip(texts, rivals, strict=True)]


def tables_of(comparison: Comparison, parts: Mapping[str, Sequence[Part]]) -> list[Table]:
    breakdown = [_breakdown(comparison, parts)] if parts else []
    return [_scores(comparison), *_against_light(comparison), *breakdown]


def score_records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    """Every metric under every light, unrounded."""
    for row in comparison.rows:
        record = dict(row.summary)
        for metric in comparison.sample.metrics:
            record |= row.estimates[metric].ends(f"{metric}_")
        yield record


def difference_records(comparison: Comparison) -> Iterator[dict[str, Any]]:
    for one, other in combinations(comparison.numbers, 2):
        for light, metric in product(comparison.lights, comparison.compared):
            if difference := comparison.differences.get((light, metric, one, other)):
                yield {
                    "dataset": comparison.dataset,
                    "method": one,
                    "minus": other,
                    "light": light.level,
                    "light_kind": light.kind,
                    "metric": metric,
                    "difference": difference.value,
                    **difference.ends(),
                    "subset": comparison.subset,
                }


def breakdown_records(
    comparison: Comparison, parts: Mapping[str, Sequence[Part]]
) -> Iterator[dict[str, Any]]:
    for trait, groups in parts.items():
        for part in groups:
            for (method, metric), estimate in part.estimates.items():
                yield {
                    "dataset": comparison.dataset,
                    "method": method,
                    "trait": trait,
                    "group": part.label,
                    "images": part.images,
                    "metric": metric,
                    "mean": estimate.value,
                    **estimate.ends(),
                    "subset": comparison.subset,
                }


def _cell(comparison: Comparison, row: Row | None, metric: str) -> Cell:
    if row is None:
        return Cell(DASH)
    value = row.summary[metric]
    return Cell(METRIC_WORDS[metric].text(value), comparison.best.get((row.light, metric)) == value)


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
    """Each table, and each part of a long one, has a column for normal light."""
    if len(comparison.lights) == 1:
        return
    found = {(row.method, row.light): row for row in comparison.rows}
    dataset, room = titled(comparison.dataset, comparison.subset), MOST_COLUMNS - 1
    for kind, lights in comparison.beside_normal.items():
        normal = KINDS[kind].neutral
        changed = [level for level in lights if level != normal]
        caption = f"{SHOWN[RANKING].label} on {dataset} against {kind}."
        if normal not in lights:
            caption += " The run has no normal light: add gain 1 to it."
        for part, start in enumerate(range(0, len(changed), room), 1):
            levels = sorted([normal, *changed[start : start + room]])
            header = [
                f"{level:g} (normal)" if level == normal else f"{level:g}" for level in levels
            ]
            rows = []
            for method in (row.method for row in comparison.main_rows):
                scored = (found.get((method, lights[n])) if n in lights else None for n in levels)
                rows.append([Cell(method), *(_cell(comparison, row, RANKING) for row in scored)])
            key = f"light-{kind}-{part}" if len(changed) > room else f"light-{kind}"
            yield Table(key, caption, ["Method", *header], rows)


def _breakdown(comparison: Comparison, parts: Mapping[str, Sequence[Part]]) -> Table:
    methods = [row.method for row in comparison.main_rows]
    groups = [part for each in parts.values() for part in each]
    columns = [[Cell("Images"), *map(Cell, methods)]]
    for part in groups:
        estimates = (part.estimates.get((method, RANKING)) for method in methods)
        columns.append(
            [Cell(str(part.images)), *ranked([e and e.value for e in estimates], RANKING)]
        )
    caption = (
        f"{SHOWN[RANKING].label} on {titled(comparison.dataset, comparison.subset)} at "
        f"{light_name(comparison.light)}, by kind of image. {traits_note(parts)}"
    )
    return Table(
        "breakdown",
        caption,
        ["Method", *(part.label for part in groups)],
        [list(row) for row in zip(*columns, strict=True)],
        [(TRAITS[trait].label, len(each)) for trait, each in parts.items()],
    )
