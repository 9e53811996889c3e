"""The output `Scores`: rows for each variant, and the means and curves of scores."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flows.engine.partition import Gathered, Output, Partition, Target
from flows.graph.extras import columns_of
from flows.graph.methods import Method
from flows.results.layout import SCORES_FILE
from saliency_tasks.lighting import Light
from saliency_tasks.metrics import EXTRA_METRICS, METRICS, SUMMARY_METRICS, Totals
from saliency_tasks.metrics.rows import object_sizes
from saliency_tasks.stage import Stage
from storage.arrow import from_numpy, from_texts

SUMMARY_COLUMNS = [
    "dataset",
    "method",
    "light",
    "light_kind",
    "n",
    "images",
    "empty_masks",
    *SUMMARY_METRICS,
    "subset",
]


@dataclass(frozen=True)
class Group:
    """One method on one data set under one light."""

    dataset: str
    method: str
    light: Light
    images: int
    totals: Totals

    def summary(self) -> dict[str, Any]:
        return {
            "dataset": self.dataset,
            "method": self.method,
            "light": self.light.level,
            "light_kind": self.light.kind,
            "n": self.totals.n,
            "images": self.images,
            "empty_masks": self.totals.empty_masks,
            **self.totals.summary(),
        }


class Scores(Output):
    """`scores.parquet`, from the store, whether this run computed its rows or not."""

    def __init__(self, methods: Sequence[Method], *, with_maps: bool = False) -> None:
        """`with_maps` stores the maps of the images that have no mask."""
        self.methods, self._with_maps = methods, with_maps
        self.stages = list(dict.fromkeys(s for m in methods for s in (m.scores, *m.extras)))

    def targets(self, partition: Partition) -> Iterator[Target]:
        for method in self.methods:
            yield Target(method.scores, wanted := partition.variants(lights=method.lights))
            scored = wanted & partition.available(method.scores)[:, None]
            yield from (Target(extra, scored) for extra in method.extras)
            if self._with_maps and method.map.stored:
                yield Target(method.map, wanted & ~partition.available(method.scores)[:, None])

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        count = len(partition.kit.lights)
        for method in self.methods:
            rows, lights = _variants(partition, method, method.scores)
            scalars = np.empty((len(METRICS), len(rows)))
            sizes = np.empty(len(rows))
            codes = partition.samples.datasets[rows].astype(int) * count + lights
            totals: dict[int, Totals] = defaultdict(Totals)
            for found, pack, pack_rows in partition.collect(method.scores, rows, lights):
                scalars[:, found] = (table := pack.table())[pack_rows, : len(METRICS)].T
                sizes[found] = object_sizes(table[pack_rows])
                for code in np.unique(codes[found]).tolist():
                    totals[code].add(table[pack_rows[codes[found] == code]])
            numbers = dict(zip(METRICS, scalars, strict=True)) | {"object_size": sizes}
            for extra in method.extras:
                numbers |= _columns(partition, extra, rows, lights)
            for metric in filter(numbers.__contains__, EXTRA_METRICS):
                known = np.isfinite(numbers[metric])
                for code, total in totals.items():
                    total.add_extra(metric, numbers[metric][known & (codes == code)])
            yield from (((method.name, *divmod(code, count)), totals[code]) for code in totals)
            columns = {name: from_numpy(each, np.isfinite(each)) for name, each in numbers.items()}
            yield SCORES_FILE, pa.table(columns_about(partition, method, rows, lights) | columns)

    def groups(
        self, totals: Mapping[Hashable, Any], images: Mapping[str, int], lights: Sequence[Light]
    ) -> list[Group]:
        """`images` gives the size of each data set."""
        return [
            Group(dataset, method.name, light, count, totals[key])
            for number, (dataset, count) in enumerate(images.items())
            for method in self.methods
            for light_number, light in enumerate(lights)
            if (key := (method.name, number, light_number)) in totals
        ]


def _variants(partition: Partition, method: Method, stage: Stage) -> tuple[np.ndarray, ...]:
    """The sample and light numbers for which a stage of the method can be had."""
    wanted = partition.variants(lights=method.lights)
    return np.nonzero(wanted & partition.available(stage)[:, None])


def _columns(
    partition: Partition, extra: Stage, rows: np.ndarray, lights: np.ndarray
) -> dict[str, np.ndarray]:
    """NaN where the stage has failed."""
    values = np.full((len(names := columns_of(extra)), len(rows)), np.nan)
    for found, pack, pack_rows in partition.collect(extra, rows, lights):
        values[:, found] = pack.table()[pack_rows].T
    return dict(zip(names, values, strict=True))


def columns_about(
    partition: Partition, method: Method, rows: np.ndarray, lights: np.ndarray
) -> dict[str, pa.Array | pa.ChunkedArray]:
    """The columns that say which image, method and light a row of a table is about."""
    samples, all_lights = partition.samples, partition.kit.lights
    return {
        **samples.labels(rows),
        "method": from_texts([method.name], np.zeros(len(rows), np.int8)),
        "light": from_numpy(np.array([light.level for light in all_lights], float)[lights]),
        "light_kind": from_texts([light.kind for light in all_lights], lights),
    }


def curves_table(groups: Sequence[Group]) -> pa.Table:
    """One row for each group and threshold."""
    curves = [group.totals.curves() for group in groups]
    each = np.repeat(np.arange(len(groups)), 256)
    columns = {
        "dataset": from_texts([group.dataset for group in groups], each),
        "method": from_texts([group.method for group in groups], each),
        "light": from_numpy(np.array([group.light.level for group in groups])[each]),
        "light_kind": from_texts([group.light.kind for group in groups], each),
        "threshold": from_numpy(np.tile(np.arange(256), len(groups))),
    }
    for name in ("precision", "recall", "f", "e"):
        columns[name] = from_numpy(np.ravel([curve[name] for curve in curves]))
    return pa.table(columns)
