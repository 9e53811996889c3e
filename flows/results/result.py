"""A finished run, as Python sees it."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from html import escape
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flows.engine.engine import Engine
from flows.engine.partition import Images, Kit, Partition
from flows.engine.samples import Samples
from flows.engine.stored import Stored
from flows.engine.workers import Threads
from flows.errors import BadSettings, RunFailed
from flows.graph.editions import Editions
from flows.graph.methods import Method, keep_policy, map_stage
from flows.graph.sources import File
from flows.graph.stages import IMAGE
from flows.results.inventory import Links, read_partition
from flows.results.layout import (
    BOXES_FILE,
    CURVES_FILE,
    FAILURES_FILE,
    IMAGES_FILE,
    SCORES_FILE,
)
from flows.results.scores import SUMMARY_COLUMNS
from flows.results.subsets import fill_in_subsets
from flows.results.summary import read_summary, recorded_settings
from flows.results.table import score_table
from flows.settings import Job, MethodSpec
from saliency_tasks.arrays import Array, resize, to_floats
from saliency_tasks.lighting import Light, normal_among
from saliency_tasks.metrics.extras import extras_among
from saliency_tasks.models.model import Trials
from saliency_tasks.stage import Stage
from storage.arrow import from_texts, to_flags
from storage.cache import Store
from storage.folder import Entry, Folder, stat_file
from storage.folder.entry import Replaced
from storage.folder.ranges import RangeReader
from storage.outputs.ledger import digest_of_file, hashed
from storage.parts import all_parts, parts_holding, places_of

if TYPE_CHECKING:
    from pandas import DataFrame

# Tables up to this size are read at once, and so outlast the next run into the same folder.
MOST_ROWS_HELD = 100_000
EXCERPT_IMAGES = 6000  # of each data set, at least
_INVENTORY = IMAGES_FILE, FAILURES_FILE


class Request(NamedTuple):
    stage: Stage
    row: int
    light: int


class Fetched(NamedTuple):
    values: dict[Request, Array]
    reasons: dict[int, str]  # why a row lacks some


class Result:
    """A run's output folder and its store.

    Attributes:
        out: The output folder.
        job: The settings.
        details: The content of `summary.json`.
    """

    def __init__(self, job: Job, details: dict[str, Any], engine: Engine | None = None) -> None:
        self.job, self.details, self.out = job, details, Folder(job.out)
        self._held: dict[str, pa.Table] = {}
        self._verified: dict[str, Entry] = {}
        self._sizes = {dataset["name"]: dataset["images"] for dataset in details["datasets"]}
        self._links = Links(job, list(self._sizes))
        self._depth = details.get("partitions", 1).bit_length() // 2
        self.fetched_stages: set[Stage] = set()
        if engine:
            self.engine = engine
        elif details["images"] * len(job.methods) * len(job.lights) <= MOST_ROWS_HELD:
            boxes = [BOXES_FILE] if job.has_boxes else []
            names = SCORES_FILE, CURVES_FILE, FAILURES_FILE, IMAGES_FILE, *boxes
            self._held = {name: self.table(name) for name in names}

    def __repr__(self) -> str:
        return f"<Result of {self.details['images']:,} images in {self.out.url}>"

    def _repr_html_(self) -> str:
        """For notebooks: the closing table of the command."""
        header, rows = score_table(self.details["scores"])
        lines = "".join(
            "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
            for tag, cells in [("th", header), *(("td", row) for row in rows)]
        )
        images, failed = self.details["images"], self.details["failed"]
        about = f"<p>{images:,} images, {failed:,} failed, in {escape(self.out.url)}</p>"
        return about + f"<table>{lines}</table>" * bool(rows)

    def table(self, name: str) -> pa.Table:
        """One of the run's Parquet files. Like `open_table`, it refuses any other run's."""
        if name in self._held:
            return self._held[name]
        with self._expecting(name):
            self._verify(name, hashed(content := self.out.read(name)))
        return pq.ParquetFile(pa.BufferReader(content)).read()

    @contextmanager
    def open_table(self, name: str) -> Iterator[pq.ParquetFile]:
        """For reading a large one part by part."""
        url = f"{self.out.url}/{name}"
        with self._expecting(name):
            if self._verified.get(name) != (entry := stat_file(url)):
                self._verify(name, digest_of_file(url, entry))
                self._verified[name] = entry
            yield pq.ParquetFile(RangeReader(url, entry), pre_buffer=False)

    def _verify(self, name: str, digest: int) -> None:
        if (expected := self.details.get("tables", {}).get(name)) and int(expected, 16) != digest:
            raise Replaced

    @contextmanager
    def _expecting(self, name: str) -> Iterator[None]:
        try:
            yield
        except (Replaced, FileNotFoundError):
            raise BadSettings(
                f"{self.out.url}/{name} is no longer the one that this run wrote: open the folder "
                "again if another run has finished there, or else run the job again"
            ) from None

    @cached_property
    def summary(self) -> "DataFrame":
        """One row for each data set, method and light."""
        import pandas

        columns = [*SUMMARY_COLUMNS, *extras_among(self.job.metrics)]
        return pandas.DataFrame(self.details["scores"], columns=columns)

    @cached_property
    def scores(self) -> "DataFrame":
        """One row for each image, method and light."""
        return self.table(SCORES_FILE).to_pandas()

    @cached_property
    def curves(self) -> "DataFrame":
        """Precision, recall, F and E for each row of the summary and each threshold."""
        return self.table(CURVES_FILE).to_pandas()

    @cached_property
    def failures(self) -> "DataFrame":
        return self.table(FAILURES_FILE).to_pandas()

    @cached_property
    def boxes(self) -> "DataFrame":
        if not self.job.has_boxes:
            raise BadSettings("this run has no boxes: run it again with boxes=True or a crop")
        return self.table(BOXES_FILE).to_pandas()

    def map(
        self,
        image: str,
        method: str | None = None,
        light: float | Light | None = None,
        *,
        dataset: str | None = None,
    ) -> Array:
        """One stored map, as `detect` gives it: float32 in [0, 1], of the upright image's size.

        `image` is a name as in `scores`, and its extension may be left out. By default, the first
        method under normal light, or under the run's first light if it has no other.
        """
        partition, chosen = self._partition_with(str(image)), self.method(method)
        row = _row_of(partition.samples, image, dataset)
        request = Request(chosen.map, row, self.light_number(light))
        if request.light not in chosen.lights:
            raise BadSettings(f"the ready maps of {chosen.name} stand for normal light only")
        values, reasons = self._fetch(partition[np.array([row])], [row], [request])
        if not values:
            raise RunFailed(f"{image} has no map: {reasons.get(row, 'it failed')}")
        return to_floats(resize(values[request], tuple(partition.samples.own.sizes[row])))

    def files(self, image: str, dataset: str | None = None) -> dict[str, File]:
        """One image's file and its mask's, by the name of their source."""
        samples = self._partition_with(image).samples
        one = samples[np.array([_row_of(samples, image, dataset)])]
        self._links.restore(one)
        return {name: files.file(0) for name, files in one.files.items() if files.identified[0]}

    def fetch(self, requests: Sequence[Request]) -> Fetched:
        """Results for rows of `excerpt`. What fails or is computed does not count for the run."""
        rows = sorted({request.row for request in requests})
        return self._fetch(Partition("", self.excerpt.samples[np.array(rows, int)]), rows, requests)

    def _fetch(self, few: Partition, rows: list[int], requests: Sequence[Request]) -> Fetched:
        wanted = {r.stage: np.zeros((len(rows), len(self.job.lights)), bool) for r in requests}
        places = {row: place for place, row in enumerate(rows)}
        for stage, row, light in requests:
            wanted[stage][places[row], light] = True
        self.fetched_stages.update(wanted)
        values: dict[Request, Array] = {}

        def take(stage: Stage, at: int, light: int, value: Array) -> None:
            values[Request(stage, rows[at], light)] = value

        images = replace(Images.of(few), restore_links=self._links.restore)
        self.engine.run(images, [Stored(wanted, take)], gives_up=False)
        return Fetched(values, {rows[at]: f.reason for at, f in few.failures.first.items()})

    def images(self, scratch: Folder | None) -> Images:
        """The run's images, for more outputs. Without a scratch folder, as one partition."""
        if not (self._depth and scratch):
            whole = read_partition("", list(self._sizes), *map(self.table, _INVENTORY))
            return replace(Images.of(whole), restore_links=self._links.restore)
        loaders = [partial(self._loader, part) for part in all_parts(self._depth)]
        count, restore = self.details["images"], self._links.restore
        return Images(count, self._depth, loaders, scratch, restore_links=restore)

    @cached_property
    def excerpt(self) -> Partition:
        """All images, or of a large run a fair sample of each data set."""
        if not self._depth:
            return read_partition("", list(self._sizes), *map(self.table, _INVENTORY))
        lacking = Counter({name: min(n, EXCERPT_IMAGES) for name, n in self._sizes.items()})
        groups: list[list[pa.Table]] = []
        with self.open_table(IMAGES_FILE) as images, self.open_table(FAILURES_FILE) as failures:
            while lacking := +lacking:
                tables = (file.read_row_group(len(groups)) for file in (images, failures))
                wanted = from_texts(lacking)
                groups.append(
                    [table.filter(pc.is_in(table["dataset"], wanted)) for table in tables]
                )
                lacking.subtract(groups[-1][0]["dataset"].to_pylist())
        return read_partition(
            "", list(self._sizes), *map(pa.concat_tables, zip(*groups, strict=True))
        )

    def _partition_with(self, image: str) -> Partition:
        if not self._depth:
            return self.excerpt
        return self._loader(*parts_holding(places_of([image]), [self._depth]))

    @cached_property
    def _loader(self) -> "partial[Partition]":
        for name in _INVENTORY:
            with self.open_table(name):  # which verifies it
                pass
        files = [(f"{self.out.url}/{name}", self._verified[name]) for name in _INVENTORY]
        return partial(_load_part, files, list(self._sizes))

    def method(self, name: str | None) -> Method:
        for method in self.methods:
            if name in (None, method.name):
                return method
        raise BadSettings(f"the run has no method {name!r}: use {[m.name for m in self.methods]}")

    def light_number(self, light: float | Light | None) -> int:
        """By default that of normal light, or of the first if the run has no other."""
        lights = self.job.lights
        if light is None:
            return lights.index(normal_among(lights) or lights[0])
        wanted = light if isinstance(light, Light) else Light("gain", light)
        if wanted not in lights:
            labels = ", ".join(other.label for other in lights)
            raise BadSettings(f"the run has no light {wanted.label}: use one of {labels}")
        return lights.index(wanted)

    @cached_property
    def engine(self) -> Engine:
        """Reads the store, and computes in this process whatever has gone missing from it."""
        (store := Store(self.job.store)).create()
        job, editions = self.job, self.editions.of_lights(self.job.lights)
        return Engine(Kit(store, job.lights, job.deadline, keep_policy(job), editions), Threads())

    @cached_property
    def editions(self) -> Editions:
        return Editions(Store(self.job.store), self.details.get("probes", {}))

    @cached_property
    def methods(self) -> list[Method]:
        """As they were when the run was made."""
        pairs = zip(self.job.methods, self.details["methods"], strict=True)
        trials = self.details.get("trials")  # with their findings, no model is loaded
        with Trials(dict(trials)).deferring() if trials else nullcontext():
            maps = {s.name: _as_it_was(s, self.job, then, self.editions) for s, then in pairs}
        return [self.editions.method(Method.around(name, maps[name], self.job)) for name in maps]


def _load_part(
    files: Sequence[tuple[str, Entry]],
    dataset_names: Sequence[str],
    part: str,
    _: Kit | None = None,
) -> Partition:
    try:
        tables = [pq.ParquetFile(RangeReader(*file)).read_row_group(int(part, 4)) for file in files]
    except Replaced:
        raise RunFailed("another run has replaced this one's tables: start again") from None
    return read_partition(part, dataset_names, *tables)


def _row_of(samples: Samples, image: str, dataset: str | None) -> int:
    inside = np.array([dataset in (None, name) for name in samples.dataset_names])
    stems = pc.replace_substring_regex(samples.names, r"\.[^./]+$", "")
    for names in (samples.names, stems):
        equal = to_flags(pc.equal(names, from_texts([str(image)])[0]))
        rows = np.flatnonzero(equal & inside[samples.datasets])
        if len(rows) > 1:
            raise BadSettings(
                f"several images are called {image!r}: give its extension and dataset"
            )
        if len(rows):
            return int(rows[0])
    advice = "".join(f": use a name like {name}" for name in samples.names[:1].to_pylist())
    raise BadSettings(f"the run has no image {image!r}{advice}")


def open_run(out: Any) -> Result:
    """The run whose output folder is `out`."""
    folder = Folder(out)
    details = read_summary(folder)
    job = recorded_settings(folder, details)
    fill_in_subsets(details, job)
    return Result(job, details)


@dataclass(frozen=True, eq=False)
class _Bygone(Stage):
    """Stands for a method that can no longer be built as it was. Its stored maps still open."""

    recipe: str = field(default="", kw_only=True)


def _gone(image: Array) -> Array:
    raise ValueError("the map is not in the store, and the method has changed: run the job again")


def _as_it_was(spec: MethodSpec, job: Job, then: dict[str, str], editions: Editions) -> Stage:
    try:
        if editions.stage(stage := map_stage(spec, job)).recipe == then["recipe"]:
            return stage
    except BadSettings:
        pass
    return _Bygone(then["stage"], _gone, (IMAGE,), recipe=then["recipe"])
