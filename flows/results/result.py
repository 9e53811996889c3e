"""A finished run, as Python sees it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from flows.engine.engine import Engine
from flows.engine.planner import Target
from flows.engine.workers import Threads
from flows.errors import BadSettings, RunFailed
from flows.graph.methods import Method, keep_policy, map_stage
from flows.graph.sources import Loader
from flows.graph.stages import IMAGE
from flows.probing.editions import Editions
from flows.results.inventory import listed_failures, read_failures, read_images, restore_links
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
from flows.settings import Job, MethodSpec
from saliency_tasks.arrays import Array, resize, to_floats
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage
from storage.arrow import from_texts, to_flags
from storage.cache import Store
from storage.folder import Entry, Folder, stat_file
from storage.folder.archive import RangeReader
from storage.folder.entry import Replaced
from storage.outputs.ledger import digest_of_file, hashed

if TYPE_CHECKING:
    from pandas import DataFrame

# Tables up to this size are read at once, and so outlast the next run into the same folder.
MOST_ROWS_HELD = 100_000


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
        self._has_links = engine is not None
        if engine:
            self.engine = engine
        elif details["images"] * len(job.methods) * len(job.lights) <= MOST_ROWS_HELD:
            boxes = [BOXES_FILE] if job.boxes or job.crop else []
            names = SCORES_FILE, CURVES_FILE, FAILURES_FILE, IMAGES_FILE, *boxes
            self._held = {name: self.table(name) for name in names}

    def __repr__(self) -> str:
        return f"<Result of {self.details['images']:,} images in {self.out.url}>"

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

        return pandas.DataFrame(self.details["scores"], columns=SUMMARY_COLUMNS)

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
        if not (self.job.boxes or self.job.crop):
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
        row, chosen = self.row_of(image, dataset), self.method(method)
        variant = row, self.light_number(light)
        if variant[1] not in chosen.lights:
            raise BadSettings(f"the ready maps of {chosen.name} stand for normal light only")
        self.prepare_for([Target(chosen.map, self.engine.variants(*variant))])
        found = self.engine.fetch(chosen.map, [variant])
        if not found:
            failure = self.engine.failures.first.get(row)
            raise RunFailed(f"{image} has no map: {failure.reason if failure else 'it failed'}")
        return to_floats(resize(found[variant], tuple(self.engine.samples.own.sizes[row])))

    def prepare_for(self, targets: Sequence[Target]) -> None:
        """Stored results open without the manifest, which may be gone or out of reach."""
        if any(isinstance(stage, Loader) for stage in self.engine.plan(targets).steps):
            self.restore_links()

    def restore_links(self) -> None:
        """The tables hold links without their secrets, which reading the files may need."""
        if not self._has_links:
            restore_links(self.engine.samples, self.job)
            self._has_links = True

    def method(self, name: str | None) -> Method:
        for method in self.methods:
            if name in (None, method.name):
                return method
        raise BadSettings(f"the run has no method {name!r}: use {[m.name for m in self.methods]}")

    def light_number(self, light: float | Light | None) -> int:
        lights = self.job.lights
        wanted = light if isinstance(light, Light) else Light("gain", 1 if light is None else light)
        if wanted not in lights and light is not None:
            labels = ", ".join(other.label for other in lights)
            raise BadSettings(f"the run has no light {wanted.label}: use one of {labels}")
        return lights.index(wanted) if wanted in lights else 0

    def row_of(self, image: str, dataset: str | None = None) -> int:
        samples = self.engine.samples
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
        raise BadSettings(f"the run has no image {image!r}: use a name like {samples.names[0]}")

    @cached_property
    def engine(self) -> Engine:
        """Reads the store, and computes in this process whatever has gone missing from it."""
        store = Store(self.job.store)
        store.create()
        samples, job = read_images(self.table(IMAGES_FILE)), self.job
        failed = self.table(FAILURES_FILE)
        return Engine(
            store,
            samples,
            job.lights,
            Threads(),
            keeps=keep_policy(job),
            deadline=job.deadline,
            failures=read_failures(samples, failed),
            earlier_failures=listed_failures(failed),
            light_editions=self.editions.of_lights(job.lights),
        )

    @cached_property
    def editions(self) -> Editions:
        return Editions(Store(self.job.store), self.details.get("probes", {}))

    @cached_property
    def methods(self) -> list[Method]:
        """As they were when the run was made."""
        pairs = zip(self.job.methods, self.details["methods"], strict=True)
        maps = {spec.name: _as_it_was(spec, then, self.editions) for spec, then in pairs}
        return [self.editions.method(Method.around(name, maps[name], self.job)) for name in maps]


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


def _as_it_was(spec: MethodSpec, then: dict[str, str], editions: Editions) -> Stage:
    try:
        if editions.stage(stage := map_stage(spec)).recipe == then["recipe"]:
            return stage
    except BadSettings:
        pass
    return _Bygone(then["stage"], _gone, (IMAGE,), recipe=then["recipe"])
