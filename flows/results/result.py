"""A finished run, as Python sees it."""

import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.engine.engine import Engine
from flows.engine.workers import Threads
from flows.errors import BadSettings, RunFailed
from flows.pipeline import Method, keep_policy, map_stage
from flows.results.files import (
    BOXES_FILE,
    CURVES_FILE,
    FAILURES_FILE,
    IMAGES_FILE,
    JOB_FILE,
    SCORES_FILE,
    SUMMARY_FILE,
)
from flows.results.inventory import read_failures, read_images
from flows.results.scores import SUMMARY_COLUMNS
from flows.settings import Job, MethodSpec, load_job
from flows.stages import IMAGE
from saliency_tasks.arrays import Array, resize
from saliency_tasks.lighting import Light
from saliency_tasks.quantise import to_floats
from saliency_tasks.stage import Stage
from storage.arrow import from_texts, to_flags
from storage.cache import Store
from storage.folder import Folder
from storage.outputs import exists, read_parquet

if TYPE_CHECKING:
    from pandas import DataFrame

# Tables up to this size are read at once, as the next run into the same folder replaces them.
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
        if engine:
            self.engine = engine
        elif details["images"] * len(job.methods) * len(job.lights) <= MOST_ROWS_HELD:
            boxes = [BOXES_FILE] if job.boxes or job.crop else []
            names = SCORES_FILE, CURVES_FILE, FAILURES_FILE, IMAGES_FILE, *boxes
            self._held = {name: read_parquet(self.out, name) for name in names}

    def __repr__(self) -> str:
        return f"<Result of {self.details['images']:,} images in {self.out.url}>"

    def _table(self, name: str) -> pa.Table:
        return self._held[name] if name in self._held else read_parquet(self.out, name)

    @cached_property
    def summary(self) -> "DataFrame":
        """One row for each data set, method and light."""
        import pandas

        return pandas.DataFrame(self.details["scores"], columns=SUMMARY_COLUMNS)

    @cached_property
    def scores(self) -> "DataFrame":
        """One row for each image, method and light."""
        return self._table(SCORES_FILE).to_pandas()

    @cached_property
    def curves(self) -> "DataFrame":
        """Precision, recall, F and E for each row of the summary and each threshold."""
        return self._table(CURVES_FILE).to_pandas()

    @cached_property
    def failures(self) -> "DataFrame":
        return self._table(FAILURES_FILE).to_pandas()

    @cached_property
    def boxes(self) -> "DataFrame":
        if not (self.job.boxes or self.job.crop):
            raise BadSettings("this run has no boxes: run it again with boxes=True or a crop")
        return self._table(BOXES_FILE).to_pandas()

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
        found = self.engine.fetch(chosen.map, [variant])
        if not found:
            failure = self.engine.failures.first.get(row)
            raise RunFailed(f"{image} has no map: {failure.reason if failure else 'it failed'}")
        return to_floats(resize(found[variant], tuple(self.engine.samples.own.sizes[row])))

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
        samples, job = read_images(self._table(IMAGES_FILE)), self.job
        failures = read_failures(samples, self._table(FAILURES_FILE))
        return Engine(
            store, samples, job.lights, Threads(), keeps=keep_policy(job), failures=failures
        )

    @cached_property
    def methods(self) -> list[Method]:
        """As they were when the run was made."""
        pairs = zip(self.job.methods, self.details["methods"], strict=True)
        return [Method.around(spec.name, _as_it_was(spec, then), self.job) for spec, then in pairs]


def open_run(out: Any) -> Result:
    """The run whose output folder is `out`."""
    folder = Folder(out)
    details = read_summary(folder)
    if not exists(folder, JOB_FILE):
        raise BadSettings(f"{folder.url} has no {JOB_FILE}: give the --out of `saliency run`")
    job = load_job(f"{folder.url}/{JOB_FILE}")
    # The folder may have been moved, and a store inside it with it.
    store = job.store
    if store.startswith(f"{job.out}/"):
        store = folder.url + store.removeprefix(job.out)
    return Result(job.model_copy(update={"out": folder.url, "store": store}), details)


def read_summary(folder: Folder) -> dict[str, Any]:
    try:
        return json.loads(folder.read(SUMMARY_FILE))
    except FileNotFoundError:
        raise BadSettings(f"{folder.url} holds no finished run: give a run's --out") from None


@dataclass(frozen=True, eq=False)
class _Bygone(Stage):
    """Stands for a method that can no longer be built as it was. Its stored maps still open."""

    recipe: str = field(default="", kw_only=True)


def _gone(image: Array) -> Array:
    raise ValueError("the map is not in the store, and the method has changed: run the job again")


def _as_it_was(spec: MethodSpec, then: dict[str, str]) -> Stage:
    try:
        if (stage := map_stage(spec)).recipe == then["recipe"]:
            return stage
    except BadSettings:
        pass
    return _Bygone(then["stage"], _gone, (IMAGE,), recipe=then["recipe"])
