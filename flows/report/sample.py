"""The per-image scores of a bounded sample of each data set."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.graph.sources import MASK_FILE
from flows.report.bootstrap import SEED
from flows.report.wording import PER_IMAGE
from flows.results.layout import SCORES_FILE
from flows.results.result import Result
from saliency_tasks.arrays import Array
from storage.arrow import from_numpy, from_texts, to_flags, to_numbers

MOST_IMAGES = 6000  # the public test sets fit whole


@dataclass(frozen=True)
class Sample:
    rows: Array  # of the run's excerpt, ascending
    out_of: int  # images that have a mask
    scores: Array  # float32 (rows, methods, lights, PER_IMAGE), NaN where there is none

    @property
    def share(self) -> float:
        return len(self.rows) / self.out_of

    def of(self, metric: str) -> Array:
        return self.scores[..., PER_IMAGE.index(metric)]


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
    scores = np.full((len(rows), len(methods), len(lights), len(PER_IMAGE)), np.nan, np.float32)
    for part in _parts(result, dataset):
        found = pc.index_in(part["image"], names)
        part = part.append_column("place", found).filter(pc.is_valid(found))
        place, level = to_numbers(part["place"], np.int32), to_numbers(part["light"], np.float64)
        method, light = _places(part["method"], methods), np.zeros(len(part), int)
        kinds = [each.kind for each in lights]
        kind = _places(part["light_kind"], kinds)
        for number, each in enumerate(lights):
            light[(kind == kinds.index(each.kind)) & (level == each.level)] = number
        for column, metric in enumerate(PER_IMAGE):
            scores[place, method, light, column] = to_numbers(part[metric], np.float32)
    (about,) = (each for each in result.details["datasets"] if each["name"] == dataset)
    return Sample(rows, about["masks"], scores)


def _parts(result: Result, dataset: str) -> Iterator[pa.Table]:
    columns = ["image", "method", "light", "light_kind", *PER_IMAGE]
    with result.open_table(SCORES_FILE) as file:
        for group in range(file.num_row_groups):
            datasets = file.read_row_group(group, ["dataset"], use_threads=False)["dataset"]
            inside = pc.equal(datasets, from_texts([dataset])[0])
            if to_flags(inside).any():
                yield file.read_row_group(group, columns, use_threads=False).filter(inside)


def _places(column: pa.ChunkedArray, texts: Sequence[str]) -> Array:
    return to_numbers(pc.index_in(column, from_texts(texts)), np.int32)
