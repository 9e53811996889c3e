"""The per-image scores of a bounded sample of each data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.graph.sources import MASK_FILE
from flows.report.bootstrap import SEED
from flows.report.wording import TRAITS, per_image_among, shown_with
from flows.results.layout import SCORES_FILE
from flows.results.result import Result
from saliency_tasks.arrays import Array
from storage.arrow import from_numpy, from_texts, to_flags, to_numbers

MOST_IMAGES = 6000  # the public test sets fit whole


@dataclass(frozen=True)
class Sample:
    rows: Array  # of the run's excerpt, ascending
    out_of: int  # images that have a mask
    scores: Array  # float32 (rows, methods, lights, metrics), NaN where there is none
    metrics: list[str]
    traits: dict[str, Array]  # float32 (rows,), for those that the run has

    @property
    def share(self) -> float:
        return len(self.rows) / self.out_of

    def of(self, metric: str) -> Array:
        return self.scores[..., self.metrics.index(metric)]


def draw(rows: Array, most: int) -> Array:
    """At most `most` of the rows, in order, and the same ones every time."""
    if len(rows) <= most:
        return rows
    return np.sort(np.random.default_rng(SEED).choice(rows, most, replace=False))


def read_sample(result: Result, dataset: str) -> Sample:
    """One pass over `scores.parquet`, a part at a time."""
    samples, lights = result.excerpt.samples, result.job.lights
    inside = samples.datasets == samples.dataset_names.index(dataset)
    masked = np.flatnonzero(inside & samples.files[MASK_FILE.name].present)
    rows = draw(masked, MOST_IMAGES)
    chosen = np.zeros(len(samples), bool)
    chosen[rows] = True
    names = samples.names.filter(from_numpy(chosen)).combine_chunks()
    methods = [method.name for method in result.methods]
    metrics, traits = per_image_among(shown_with(result.job.metrics)), dict[str, Array]()
    scores = np.full((len(rows), len(methods), len(lights), len(metrics)), np.nan, np.float32)
    for part in _parts(result, dataset, [*metrics, *TRAITS]):
        found = pc.index_in(part["image"], names)
        part = part.append_column("place", found).filter(pc.is_valid(found))
        place, level = to_numbers(part["place"], np.int32), to_numbers(part["light"], np.float64)
        method, light = _places(part["method"], methods), np.zeros(len(part), int)
        kinds = [each.kind for each in lights]
        kind = _places(part["light_kind"], kinds)
        for number, each in enumerate(lights):
            light[(kind == kinds.index(each.kind)) & (level == each.level)] = number
        for column, metric in enumerate(metrics):
            scores[place, method, light, column] = _floats(part[metric])
        for trait in filter(part.column_names.__contains__, TRAITS):
            values = traits.setdefault(trait, np.full(len(rows), np.nan, np.float32))
            values[place] = _floats(part[trait])
    (about,) = (each for each in result.details["datasets"] if each["name"] == dataset)
    return Sample(rows, about["masks"], scores, metrics, traits)


def _parts(result: Result, dataset: str, numbers: Sequence[str]) -> Iterator[pa.Table]:
    with result.open_table(SCORES_FILE) as file:
        columns = ["image", "method", "light", "light_kind"]
        columns += [name for name in numbers if name in file.schema_arrow.names]
        for group in range(file.num_row_groups):
            datasets = file.read_row_group(group, ["dataset"], use_threads=False)["dataset"]
            inside = pc.equal(datasets, from_texts([dataset])[0])
            if to_flags(inside).any():
                yield file.read_row_group(group, columns, use_threads=False).filter(inside)


def _floats(column: pa.ChunkedArray) -> Array:
    return np.where(to_flags(pc.is_valid(column)), to_numbers(column, np.float32), np.nan)


def _places(column: pa.ChunkedArray, texts: Sequence[str]) -> Array:
    return to_numbers(pc.index_in(column, from_texts(texts)), np.int32)
