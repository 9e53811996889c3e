"""How the methods compare on one data set."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pyarrow.compute as pc

from flows.report.bootstrap import Estimate, margins, margins_of, mean_of, resampled
from flows.report.floor import floor_name, floor_requests
from flows.report.sample import read_sample
from flows.report.wording import COMPARED, per_image_among, shown_with
from flows.results.layout import CURVES_FILE
from flows.results.result import Result
from saliency_tasks.arrays import Array
from saliency_tasks.lighting import KINDS, Light, normal_among
from saliency_tasks.metrics.rows import CURVES, LEVELS
from storage.arrow import from_texts, to_numbers


@dataclass(frozen=True)
class Row:
    """One method under one light."""

    method: str
    light: Light
    summary: dict[str, Any]
    estimates: dict[str, Estimate]  # of the metrics shown


class Comparison:
    """Curves, spreads and breakdowns are those under `light`: the normal one, if there is one."""

    def __init__(self, result: Result, dataset: str) -> None:
        self.result, self.dataset = result, dataset
        self.lights, self.light_number = result.job.lights, result.light_number(None)
        self.light = self.lights[self.light_number]
        self.numbers = {method.name: number for number, method in enumerate(result.methods)}
        (about,) = (each for each in result.details["datasets"] if each["name"] == dataset)
        self.subset: str | None = about["subset"]
        self.shown = shown_with(result.job.metrics)
        self.compared = per_image_among(dict.fromkeys([*COMPARED, *result.job.metrics]))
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
                summary = summary | {name: np.nan for name in self.shown if name not in summary}
                method, light = summary["method"], Light(summary["light_kind"], summary["light"])
                own = margin[:, self.numbers[method], self.lights.index(light)]
                estimates = {name: Estimate(summary[name]) for name in self.shown}
                for name, each in zip(self.sample.metrics, own.T, strict=True):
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
            for name, metric in self.shown.items() if len(rivals) > 1 else ():
                best[light, name] = (max if metric.sign > 0 else min)(s[name] for s in rivals)
        return best

    def per_image(self, method: str, metric: str, light: Light | None = None) -> Array:
        number = self.lights.index(light or self.light)
        return self.sample.of(metric)[:, self.numbers[method], number]

    @property
    def beside_normal(self) -> dict[str, dict[float, Light]]:
        """For each kind with a changed light, its lights by level, the normal one among them."""
        normal = normal_among(self.lights)
        kinds: dict[str, dict[float, Light]] = {}
        for light in self.lights:
            if not light.is_neutral:
                start = {KINDS[light.kind].neutral: normal} if normal else {}
                kinds.setdefault(light.kind, start)[light.level] = light
        return {kind: dict(sorted(lights.items())) for kind, lights in kinds.items()}

    @cached_property
    def differences(self) -> dict[tuple[Light, str, str, str], Estimate]:
        """By (light, metric, a, b): the mean of a - b over the images that both have scored."""
        pairs = [
            (a, b, metric)
            for light in self.lights
            for a, b in combinations([row for row in self.rows if row.light == light], 2)
            for metric in self.compared
        ]
        if not pairs:
            return {}
        scores = {
            (row.light, row.method, metric): self.per_image(row.method, metric, row.light)
            for row in self.rows
            for metric in self.compared
        }
        columns, places = list(scores.values()), {key: at for at, key in enumerate(scores)}
        unscored = [np.isnan(column).tobytes() for column in columns]
        # Resampling is linear. So only a pair that has different images needs a column of its own.
        terms, values = [], []
        for a, b, metric in pairs:
            plus, minus = places[a.light, a.method, metric], places[b.light, b.method, metric]
            value = a.summary[metric] - b.summary[metric]
            if unscored[plus] != unscored[minus]:
                # The sample's mean is corrected by how far it lies from that of all images.
                correction = value - (mean_of(columns[plus]) - mean_of(columns[minus]))
                columns.append(columns[plus] - columns[minus])
                value = mean_of(columns[-1]) + (correction if self.sample.share < 1 else 0)
                plus, minus = len(columns) - 1, -1  # the last column will be all zeros
            terms.append((plus, minus))
            values.append(value)
        shifts = resampled(np.stack([*columns, np.zeros_like(columns[0])], axis=1))
        firsts, seconds = np.transpose(terms)
        margin = margins_of(shifts[:, firsts] - shifts[:, seconds], share=self.sample.share).T
        differences = {}
        for (a, b, metric), value, each in zip(pairs, values, margin, strict=True):
            if np.isfinite(value):
                gap = Estimate.around(value, each)
                differences[a.light, metric, a.method, b.method] = gap
                differences[a.light, metric, b.method, a.method] = -gap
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
