"""The output `Boxes`: `boxes.parquet`, and the distribution of confidence for the summary."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from flows.engine.partition import Gathered, Output, Partition, Target
from flows.graph.methods import Method
from flows.graph.sources import MASK_FILE
from flows.results.layout import BOXES_FILE
from flows.results.scores import columns_about
from saliency_tasks.boxes import COLUMNS
from saliency_tasks.lighting import Light
from storage.arrow import from_numpy, from_texts

PERCENTILES = (5, 25, 50, 75, 95)
STEPS = 1000  # in which confidence is counted, so that partitions add up
_CONFIDENCE = "confidence"


class Boxes(Output):
    """For each variant, the salient object's box and a crop for each ratio.

    Without `with_table` it only sums up the images that have no mask, and so no score.
    """

    def __init__(self, methods: Sequence[Method], *, with_table: bool = True) -> None:
        self.methods, self.stages = methods, [method.boxes for method in methods]
        self._with_table = with_table

    def targets(self, partition: Partition) -> Iterator[Target]:
        return (Target(m.boxes, self._wanted(partition, m)) for m in self.methods)

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        for method in self.methods:
            kinds = ["object", *method.boxes.params["ratios"]]
            wanted = self._wanted(partition, method) & partition.available(method.boxes)[:, None]
            rows, lights = np.nonzero(wanted)
            tables = np.full((len(rows), len(kinds), len(COLUMNS)), np.nan)
            for found, pack, pack_rows in partition.collect(method.boxes, rows, lights):
                tables[found] = pack.table()[pack_rows]
            at, kind = np.nonzero(np.isfinite(tables[..., 0]))
            rows, lights = rows[at], lights[at]
            values = dict(zip(COLUMNS, tables[at, kind].T, strict=True))

            groups = np.column_stack([partition.samples.datasets[rows], lights])
            for group in np.unique(groups, axis=0).tolist():
                own = (groups == group).all(axis=1) & (kind == 0)
                steps = np.rint(STEPS * values["confidence"][own]).astype(int)
                counts = np.append(
                    np.bincount(steps, minlength=STEPS + 1), values["found"][own].sum()
                )
                yield (_CONFIDENCE, method.name, *group), counts.astype(int)
            if self._with_table:
                height, width = partition.samples.own.sizes[rows].T
                numbers = {name: values[name].astype(np.int32) for name in COLUMNS[:4]}
                numbers |= {"image_width": width, "image_height": height}
                numbers["found"] = values["found"] > 0
                numbers |= {name: values[name] for name in COLUMNS[5:]}
                columns = columns_about(partition, method, rows, lights)
                columns["box"] = from_texts(kinds, kind)
                yield BOXES_FILE, pa.table(columns | {n: from_numpy(v) for n, v in numbers.items()})

    def distributions(
        self, totals: Mapping[Hashable, Any], datasets: Sequence[str], lights: Sequence[Light]
    ) -> list[dict[str, Any]]:
        """Of confidence, for each data set, method and light."""
        return [
            {"dataset": dataset, "method": method.name}
            | {"light": light.level, "light_kind": light.kind}
            | _distribution(totals[key][:-1], found=int(totals[key][-1]))
            for number, dataset in enumerate(datasets)
            for method in self.methods
            for light_number, light in enumerate(lights)
            if (key := (_CONFIDENCE, method.name, number, light_number)) in totals
        ]

    def _wanted(self, partition: Partition, method: Method) -> np.ndarray:
        rows = self._with_table | ~partition.samples.files[MASK_FILE.name].present
        return partition.variants(lights=method.lights) & rows[:, None]


def _distribution(counts: np.ndarray, *, found: int) -> dict[str, Any]:
    levels, n = np.arange(STEPS + 1) / STEPS, int(counts.sum())
    places = np.searchsorted(100 * counts.cumsum(), n * np.array(PERCENTILES))
    return {
        "n": n,
        "found": found,
        "mean": round(float(levels @ counts) / n, 3),
        **{f"p{p}": float(levels[place]) for p, place in zip(PERCENTILES, places, strict=True)},
        "histogram": np.add.reduceat(counts, np.arange(0, STEPS, STEPS // 10)).tolist(),
    }
