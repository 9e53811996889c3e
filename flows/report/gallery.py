"""Which pictures the report shows. The choice follows from the run's results alone."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from flows.graph.sources import is_lit
from flows.graph.stages import MASK, image_at
from flows.report.comparison import Comparison
from flows.report.previews import preview_of
from flows.report.sample import draw
from flows.report.wording import RANKING, SHOWN, light_name
from flows.results.result import Request, Result
from saliency_tasks.arrays import Array
from saliency_tasks.stage import in_order

MOST_TILES = 360  # in the galleries of all data sets together
MOST_OF_A_KIND = 3
STRIPS_PER_PICK = 4  # a best, a worst, and a drop before and after


@dataclass(frozen=True)
class Tile:
    label: str
    request: Request | None  # none where the method has no map
    score: float | None = None


@dataclass(frozen=True)
class Strip:
    """One image under one light."""

    row: int
    name: str
    light: str
    tiles: list[Tile]


@dataclass(frozen=True)
class Group:
    title: str
    caption: str
    strips: list[Strip]


class Gallery:
    def __init__(self, result: Result, comparisons: Sequence[Comparison]) -> None:
        self._result, self._samples = result, result.excerpt.samples
        self._lights, self._light = result.job.lights, result.light_number(None)
        self._seen = image_at(result.job.long_side)
        self._image, self._mask = preview_of(self._seen), preview_of(MASK)
        self._maps = [preview_of(method.map) for method in result.methods]
        room = max(1, MOST_TILES // (STRIPS_PER_PICK * (2 + len(result.methods))))
        names = self._samples.dataset_names[:room]
        self._picks = min(MOST_OF_A_KIND, room // len(names))
        scored = {comparison.dataset: comparison for comparison in comparisons}
        self.groups = {
            name: self._ranked(scored[name]) if name in scored else self._unranked(name)
            for name in names
        }

    @cached_property
    def walk(self) -> Strip | None:
        """The gallery's first image, through every stage that can be drawn."""
        if not (first := next(iter(self._strips), None)):
            return None
        row, methods = first.row, self._result.methods
        ends = zip(methods, first.tiles[-len(methods) :], strict=True)
        labels = {method.map: method.name for method, tile in ends if tile.request}
        light, drawn = self._changed_light(), (self._seen.inputs[0], self._seen, *labels)
        tiles = [
            Tile(labels.get(stage, stage.name), Request(preview_of(stage), row, light))
            for stage in in_order([self._seen, *filter(is_lit, labels)])
            if stage.function and (stage.view or stage.stored or stage in drawn)
        ]
        return Strip(row, first.name, light_name(self._lights[light]), tiles)

    def requests(self) -> list[Request]:
        strips = [*self._strips, *filter(None, [self.walk])]
        return [tile.request for strip in strips for tile in strip.tiles if tile.request]

    @property
    def _strips(self) -> list[Strip]:
        return [s for groups in self.groups.values() for group in groups for s in group.strips]

    def _changed_light(self) -> int:
        """One that shows what relighting does, and is not an extreme of a sweep."""
        changed = [n for n, light in enumerate(self._lights) if not light.is_neutral]
        return changed[len(changed) // 3] if changed else self._light

    def _ranked(self, comparison: Comparison) -> list[Group]:
        sample, light, picks = comparison.sample, self._light, self._picks
        names = [row.method for row in comparison.main_rows]
        method = next((name for name in names if name != comparison.floor_name), names[0])
        scores = sample.of(RANKING)
        own = scores[:, comparison.numbers[method]]
        places = np.flatnonzero(np.isfinite(own[:, light]))
        order = places[np.argsort(-own[places, light], kind="stable")]
        drops = own[places, light] - np.nanmin(own[places], axis=1)
        fallen = places[np.argsort(-drops, kind="stable")[: min(picks, np.count_nonzero(drops))]]

        def strip(place: int, light: int) -> Strip:
            return self._strip(int(sample.rows[place]), light, scores[place, :, light])

        by = f"{SHOWN[RANKING].label} for {method}"
        best = order[: min(picks, (len(order) + 1) // 2)]
        worst = order[len(best) :][::-1][:picks]
        pairs = [strip(p, n) for p in fallen for n in (light, int(np.nanargmin(own[p])))]
        groups = [
            Group("Best", f"The highest {by}.", [strip(place, light) for place in best]),
            Group("Worst", f"The lowest {by}.", [strip(place, light) for place in worst]),
            Group("Largest drop", f"Where other light costs the most {by}.", pairs),
        ]
        return [group for group in groups if group.strips]

    def _unranked(self, dataset: str) -> list[Group]:
        usable = self._samples.datasets == self._samples.dataset_names.index(dataset)
        usable[list(self._result.excerpt.earlier)] = False
        others = [n for n in range(len(self._lights)) if n != self._light]
        ends = list(dict.fromkeys(others[:1] + others[-1:]))
        rows = draw(np.flatnonzero(usable), STRIPS_PER_PICK * self._picks - len(ends)).tolist()
        relit = [self._strip(row, light) for row in rows[:1] for light in ends]
        groups = [
            Group("Examples", "Drawn at random.", [self._strip(row, self._light) for row in rows]),
            Group("In other light", "The first of them again.", relit),
        ]
        return [group for group in groups if group.strips]

    def _strip(self, row: int, light: int, scores: Array | None = None) -> Strip:
        tiles = [Tile("image", Request(self._image, row, light))]
        if scores is not None:
            tiles.append(Tile("mask", Request(self._mask, row, light)))
        for number, method in enumerate(self._result.methods):
            score = None if scores is None else float(scores[number])
            if light in method.lights and (score is None or np.isfinite(score)):
                tiles.append(Tile(method.name, Request(self._maps[number], row, light), score))
            else:
                tiles.append(Tile(method.name, None))
        return Strip(row, self._samples.names[row].as_py(), light_name(self._lights[light]), tiles)
