"""Gathering a job's scores from the store into per-image rows, means and curves."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from flows.engine.engine import Engine
from flows.graph.methods import Method
from flows.results.layout import CURVES_FILE, ROWS_PER_GROUP, SCORES_FILE
from flows.results.variants import VARIANT_FIELDS, variant_columns, variants_of
from saliency_tasks.lighting import Light
from saliency_tasks.metrics import METRICS, SUMMARY_METRICS, Totals
from storage.arrow import from_numpy, from_texts
from storage.folder import Folder
from storage.outputs import parquet_writer, write_parquet

SCHEMA = pa.schema([*VARIANT_FIELDS, *((metric, pa.float64()) for metric in METRICS)])
SUMMARY_COLUMNS = [
    "dataset",
    "method",
    "light",
    "light_kind",
    "n",
    "images",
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
            **self.totals.summary(),
        }


def write_scores(engine: Engine, methods: Sequence[Method], out: Folder) -> list[Group]:
    """Write `scores.parquet` and `curves.parquet`, with one method in memory at a time."""
    groups: list[Group] = []
    with parquet_writer(out, SCORES_FILE, SCHEMA) as writer:
        for method in methods:
            for table in _gather(engine, method, groups):
                writer.write_table(table)
    order = list(engine.samples.dataset_names)
    groups.sort(key=lambda group: order.index(group.dataset))
    write_parquet(out, CURVES_FILE, _curves(groups))
    return groups


def _gather(engine: Engine, method: Method, groups: list[Group]) -> Iterator[pa.Table]:
    samples = engine.samples
    rows, lights = variants_of(engine, method, method.scores)
    scalars = np.empty((len(METRICS), len(rows)))
    scored = np.zeros(len(rows), bool)
    totals: dict[int, Totals] = defaultdict(Totals)  # by data set and light
    for places, pack, pack_rows in engine.collect(method.scores, rows, lights):
        table = pack.table()
        scalars[:, places], scored[places] = table[pack_rows, : len(METRICS)].T, True
        codes = samples.datasets[rows[places]].astype(int) * len(engine.lights) + lights[places]
        for code in np.unique(codes).tolist():
            totals[code].add(table[pack_rows[codes == code]])
    images = np.bincount(samples.datasets).tolist()
    for code in sorted(totals):
        dataset, light = divmod(code, len(engine.lights))
        name = samples.dataset_names[dataset]
        groups.append(Group(name, method.name, engine.lights[light], images[dataset], totals[code]))
    for start in range(0, len(rows), ROWS_PER_GROUP):
        part = start + np.flatnonzero(scored[start : start + ROWS_PER_GROUP])
        columns = variant_columns(engine, method, rows[part], lights[part])
        yield pa.table([*columns, *map(from_numpy, scalars[:, part])], schema=SCHEMA)


def _curves(groups: Sequence[Group]) -> pa.Table:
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
