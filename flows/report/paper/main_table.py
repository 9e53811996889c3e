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
        if len({(run.light, run.details["stretch"]) for run in runs}) > 1:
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
        titles = Counter(titled(column.dataset, column.subset) for column in columns)
        self.titles = {
            column: titled(title, counted(column.masks, "image") * (titles[title] > 1))
            for column in columns
            for title in [titled(column.dataset, column.subset)]
        }

    def summaries(self, column: Column) -> list[dict[str, Any]]:
        """For each row. It is empty where the method has no maps."""
        entries = (self.entries.get((row, column)) for row in self.rows)
        return [entry.summary if entry else {} for entry in entries]

    def table(self) -> Table:
        cells, remarks = [[Cell(row) for row in self.rows]], []
        for column, title in self.titles.items():
            summaries = self.summaries(column)
            partly = [0 < summary.get("n", 0) < column.masks for summary in summaries]
            counts = [summary.get("n", 0) for summary in summaries]
            apart = [at for at, count in enumerate(counts) if count < COMPARABLE * max(counts)]
            for metric in self.metrics:
                scores = ranked([summary.get(metric) for summary in summaries], metric, apart)
                cells.append(
                    [c._replace(mark=PARTLY * p) for c, p in zip(scores, partly, strict=True)]
                )
            remarks += [
                f"{PARTLY}{row} is scored on {summary['n']:,} of the "
                f"{counted(column.masks, 'image')} of {column.dataset}."
                for row, summary, is_partial in zip(self.rows, summaries, partly, strict=True)
                if is_partial
            ]
            if empty := max(summary.get("empty_masks", 0) for summary in summaries):
                remarks.append(f"{title} has {counted(empty, 'empty mask')}, where F is 0.")
        words = [METRIC_WORDS[metric] for metric in self.metrics]
        run, has_gaps = self.runs[0], any(cell.text == DASH for each in cells for cell in each)
        caption = [
            "Scores" + f" at {light_name(run.light)}" * (run.light != Light()),
            ", without stretching the maps" * (not run.details["stretch"]) + ".",
            " The best is in bold, and the second underlined." * (len(self.rows) > 1),
            " A dash stands where a method has no maps." * has_gaps,
        ]
        return Table(
            "main",
            " ".join(["".join(caption), *remarks]),
            ["Method", *[word.heading for word in words] * len(self.titles)],
            [list(row) for row in zip(*cells, strict=True)],
            [(title, len(words)) for title in self.titles.values()],
            {word.heading: word.latex for word in words},
        )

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
