"""The main table of a paper: methods by data sets, from any number of runs."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from flows.errors import BadSettings
from flows.report.paper.tables import DASH, Cell, Table, ranked
from flows.report.wording import MAIN, METRIC_WORDS, counted, light_name
from flows.results.scored_runs import ScoredRun
from flows.results.subsets import titled
from saliency_tasks.lighting import Light

PARTLY = "\N{DAGGER}"
COMPARABLE = 0.99  # a method is ranked if it has this share of the most images that any has


class Column(NamedTuple):
    """Runs share a column only if they cover as much of a data set."""

    dataset: str
    subset: str | None
    masks: int


class Entry(NamedTuple):
    run: ScoredRun
    summary: dict[str, Any]


class MainTable:
    """The runs' scores in normal light.

    Attributes:
        rows: The methods' names, with their run's where two runs differ on one.
        titles: By column, in order.
        entries: By row and column. A method that has no maps for a data set has none.
    """

    def __init__(
        self, runs: Sequence[ScoredRun], metrics: Sequence[str] = (), methods: Sequence[str] = ()
    ) -> None:
        self.runs, self.metrics = runs, list(metrics or MAIN)
        lights = {Light() if run.light.is_neutral else run.light for run in runs}
        if len(lights) > 1 or len({run.details["stretch"] for run in runs}) > 1:
            raise BadSettings(
                "these runs cannot share a table: run them all at gain 1, and all with or all "
                "without --no-stretch"
            )
        found = [pair for run in runs for pair in _entries(run)]
        disputed = _disputed(found)
        self.entries: dict[tuple[str, Column], Entry] = {}
        for column, entry in found:
            name = entry.summary["method"]
            row = f"{name} ({entry.run.name})" if name in disputed else name
            self.entries.setdefault((row, column), entry)
        # In each run's order, whichever data set a method first appears in.
        order = [method["name"] for run in runs for method in run.details["methods"]]
        places = {row: order.index(e.summary["method"]) for (row, _), e in self.entries.items()}
        self.rows = list(dict.fromkeys(methods)) or sorted(places, key=places.__getitem__)
        if unknown := [name for name in self.rows if name not in places]:
            raise BadSettings(f"no scored method is called {unknown[0]!r}: use {list(places)}")
        columns = dict.fromkeys(column for row, column in self.entries if row in self.rows)
        self.titles = {column: titled(column.dataset, column.subset) for column in columns}
        uses = Counter(self.titles.values())
        for column, title in self.titles.items():
            if uses[title] > 1:
                self.titles[column] = titled(title, counted(column.masks, "image"))

    def summaries(self, column: Column) -> list[dict[str, Any]]:
        """For each row. It is empty where the method has no maps."""
        entries = (self.entries.get((row, column)) for row in self.rows)
        return [entry.summary if entry else {} for entry in entries]

    def table(self) -> Table:
        cells = [[Cell(row) for row in self.rows]]
        cells += [self._cells(column, metric) for column in self.titles for metric in self.metrics]
        words = [METRIC_WORDS[metric] for metric in self.metrics]
        has_gaps = any(cell.text == DASH for each in cells for cell in each)
        return Table(
            "main",
            " ".join(self._sentences(has_gaps)),
            ["Method", *[word.heading for word in words] * len(self.titles)],
            [list(row) for row in zip(*cells, strict=True)],
            [(title, len(words)) for title in self.titles.values()],
            {word.heading: word.latex for word in words},
        )

    def _cells(self, column: Column, metric: str) -> list[Cell]:
        summaries = self.summaries(column)
        counts = [summary.get("n", 0) for summary in summaries]
        apart = [at for at, count in enumerate(counts) if count < COMPARABLE * max(counts)]
        cells = ranked([summary.get(metric) for summary in summaries], metric, apart)
        return [
            cell._replace(mark=PARTLY) if 0 < count < column.masks else cell
            for cell, count in zip(cells, counts, strict=True)
        ]

    def _sentences(self, has_gaps: bool) -> Iterator[str]:
        """Of the caption."""
        run = self.runs[0]
        light = "" if run.light.is_neutral else f" at {light_name(run.light)}"
        stretch = "" if run.details["stretch"] else ", without stretching the maps"
        yield f"Scores{light}{stretch}."
        if len(self.rows) > 1:
            yield "The best is in bold, and the second underlined."
        if has_gaps:
            yield "A dash stands where a method has no maps."
        for column, title in self.titles.items():
            summaries = self.summaries(column)
            whole = f"the {counted(column.masks, 'image')} of {column.dataset}"
            for row, summary in zip(self.rows, summaries, strict=True):
                if 0 < (count := summary.get("n", 0)) < column.masks:
                    yield f"{PARTLY}{row} is scored on {count:,} of {whole}."
            if empty := max(summary.get("empty_masks", 0) for summary in summaries):
                yield f"{title} has {counted(empty, 'empty mask')}, where F is 0."

    def records(self) -> list[dict[str, Any]]:
        """The same, unrounded, with the count scored."""
        records: list[dict[str, Any]] = [{"method": row} for row in self.rows]
        for column, title in self.titles.items():
            for record, summary in zip(records, self.summaries(column), strict=True):
                record |= {f"{title} {key}": summary.get(key) for key in (*self.metrics, "n")}
        return records


def _entries(run: ScoredRun) -> Iterator[tuple[Column, Entry]]:
    masks = {dataset["name"]: dataset["masks"] for dataset in run.details["datasets"]}
    for summary in run.details["scores"]:
        if Light(summary["light_kind"], summary["light"]) == run.light:
            column = Column(summary["dataset"], summary.get("subset"), masks[summary["dataset"]])
            yield column, Entry(run, summary)


def _disputed(found: Sequence[tuple[Column, Entry]]) -> set[str]:
    """The names that stand for different methods in different runs."""
    seen: dict[tuple[str, Column | None], set[Any]] = defaultdict(set)
    for column, (run, summary) in found:
        name = summary["method"]
        seen[name, column].add((summary["n"], summary["mae"], summary["s_measure"]))
        seen[name, None] |= {m["recipe"] for m in run.details["methods"] if m["name"] == name}
    return {name for (name, _), kinds in seen.items() if len(kinds) > 1}
