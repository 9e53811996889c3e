"""How the methods compare on one data set."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from flows.report.bootstrap import margins, mean_of
from flows.report.floor import floor_name, floor_requests
from flows.report.sample import read_sample
from flows.report.wording import COMPARED, PER_IMAGE, SHOWN
from flows.results.layout import CURVES_FILE
from flows.results.result import Result
from saliency_tasks.arrays import Array
from saliency_tasks.lighting import Light
from saliency_tasks.metrics.rows import CURVES, LEVELS
from storage.arrow import from_texts, to_numbers


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float] | None = None

    @classmethod
    def around(cls, value: float, margin: Array) -> "Estimate":
        low, high = (value + margin).tolist()
        return cls(float(value), (low, high) if np.isfinite(low) else None)

    def __neg__(self) -> "Estimate":
        return Estimate(-self.value, self.interval and (-self.interval[1], -self.interval[0]))

    @property
    def excludes_zero(self) -> bool:
        return self.interval is not None and (self.interval[0] > 0 or self.interval[1] < 0)


@dataclass(frozen=True)
class Row:
    """One method under one light."""

    method: str
    light: Light
    summary: dict[str, Any]
    estimates: dict[str, Estimate]  # of the metrics in SHOWN


class Comparison:
    """Curves, spreads and differences are those under `light`: the normal one, if there is one."""

    def __init__(self, result: Result, dataset: str) -> None:
        self.result, self.dataset = result, dataset
        self.lights, self.light_number = result.job.lights, result.light_number(None)
        self.light = self.lights[self.light_number]
        self.numbers = {method.name: number for number, method in enumerate(result.methods)}
        (about,) = (each for each in result.details["datasets"] if each["name"] == dataset)
        self.subset: str | None = about["subset"]
        self.floor_name = floor_name(result)
        self.sample = read_sample(result, dataset)
        scored = np.isfinite(self.sample.scores[..., 0]).any(axis=(1, 2))
        self.scored_rows = self.sample.rows[scored]
        self.floor_requests = floor_requests(result, self.scored_rows)

    @cached_property
    def rows(self) -> list[Row]:
        margin = margins(self.sample.scores, share=self.sample.share)
        rows = []
        for summary in self.result.details["scores"]:
            if summary["dataset"] == self.dataset:
                method, light = summary["method"], Light(summary["light_kind"], summary["light"])
                own = margin[:, self.numbers[method], self.lights.index(light)]
                estimates = {name: Estimate(summary[name]) for name in SHOWN}
                for name, each in zip(PER_IMAGE, own.T, strict=True):
                    estimates[name] = Estimate.around(summary[name], each)
                rows.append(Row(method, light, summary, estimates))
        return rows

    @cached_property
    def main_rows(self) -> list[Row]:
        return [row for row in self.rows if row.light == self.light]

    @cached_property
    def best(self) -> dict[tuple[Light, str], float]:
        """The best score by light and metric, where more than one method has one."""
        best = {}
        for light in self.lights:
            rivals = [row.summary for row in self.rows if row.light == light]
            for name, metric in SHOWN.items() if len(rivals) > 1 else ():
                best[light, name] = (max if metric.sign > 0 else min)(s[name] for s in rivals)
        return best

    def per_image(self, method: str, metric: str) -> Array:
        return self.sample.of(metric)[:, self.numbers[method], self.light_number]

    @cached_property
    def differences(self) -> dict[tuple[str, str, str], Estimate]:
        """By (metric, a, b): the mean of a - b over the images that both have scored."""
        keys, columns, offsets = [], [], []
        for metric in COMPARED:
            for a, b in combinations(self.main_rows, 2):
                first, second = self.per_image(a.method, metric), self.per_image(b.method, metric)
                keys.append((metric, a.method, b.method))
                columns.append(first - second)
                # Corrects the sample's mean by how far it lies from that of all images.
                in_sample = mean_of(first) - mean_of(second)
                offsets.append(a.summary[metric] - b.summary[metric] - in_sample)
        if not keys:
            return {}
        table = np.stack(columns, axis=1)
        means = mean_of(table) + np.multiply(offsets, self.sample.share < 1)
        margin = margins(table, share=self.sample.share).T
        differences = {}
        for (metric, one, other), mean, each in zip(keys, means, margin, strict=True):
            if np.isfinite(mean):
                differences[metric, one, other] = Estimate.around(mean, each)
                differences[metric, other, one] = -differences[metric, one, other]
        return differences

    @cached_property
    def curves(self) -> dict[str, dict[str, Array]]:
        """By method, each of CURVES."""
        table = self.result.table(CURVES_FILE)
        for column, text in (("dataset", self.dataset), ("light_kind", self.light.kind)):
            table = table.filter(pc.equal(table[column], from_texts([text])[0]))
        levels = to_numbers(table["light"], np.float64)
        columns = {name: to_numbers(table[name], np.float64) for name in CURVES}
        return {
            table["method"][start].as_py(): {
                name: column[start : start + LEVELS] for name, column in columns.items()
            }
            for start in range(0, len(table), LEVELS)
            if levels[start] == self.light.level
        }


def compare(result: Result) -> list[Comparison]:
    """For each data set that has scores."""
    datasets = dict.fromkeys(summary["dataset"] for summary in result.details["scores"])
    return [Comparison(result, dataset) for dataset in datasets]
