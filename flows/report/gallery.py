"""Which pictures the report shows. The choice follows from the run's results alone."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from flows.graph.exports import Export
from flows.graph.methods import Method
from flows.graph.sources import is_lit
from flows.graph.stages import MASK, image_at
from flows.report.comparison import Comparison
from flows.report.previews import drawing_of, preview_of
from flows.report.sample import MOST_IMAGES, draw
from flows.report.wording import RANKING, SHOWN, light_name
from flows.results.result import Request, Result
from saliency_tasks.arrays import Array
from saliency_tasks.boxes import COLUMNS
from saliency_tasks.detection import matte_side
from saliency_tasks.stage import in_order

MOST_TILES = 360  # in the galleries of all data sets together
MOST_OF_A_KIND = 3
MOST_CROPS = 2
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
    note: str = ""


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
        scored = {comparison.dataset: comparison for comparison in comparisons}
        beside_maps = 2 if len(scored) == len(self._samples.dataset_names) else 2 + MOST_CROPS
        room = max(1, MOST_TILES // (STRIPS_PER_PICK * (beside_maps + len(result.methods))))
        names = self._samples.dataset_names[:room]
        self._picks = min(MOST_OF_A_KIND, room // len(names))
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
        judged = self._judged(draw(np.flatnonzero(usable), MOST_IMAGES))
        doubtful = sorted(judged, key=judged.__getitem__)[: 2 * self._picks]
        usable[doubtful] = False
        rows = draw(np.flatnonzero(usable), max(1, 2 * self._picks - len(ends))).tolist()
        relit = [self._strip(row, light) for row in (rows or doubtful)[:1] for light in ends]
        by = f"By the map of {self._drawn.name}. Its box is yellow, and its crops are white."
        groups = [
            Group("Least confident", by, [self._framed(row, judged[row]) for row in doubtful]),
            Group("Examples", "Drawn at random.", [self._framed(r, judged.get(r)) for r in rows]),
            Group("In other light", "One of them again.", relit),
        ]
        return [group for group in groups if group.strips]

    @cached_property
    def _drawn(self) -> Method:
        """The first method that looks at the pixels."""
        methods = self._result.methods
        return next((method for method in methods if method.map.name != "centre"), methods[0])

    def _judged(self, rows: Array) -> dict[int, tuple[float, bool]]:
        """The confidence and `found` of each row that has a map."""
        light = self._light
        requests = [Request(self._drawn.boxes, row, light) for row in rows.tolist()]
        tables = self._result.fetch(requests).values if requests else {}
        about = {
            r.row: dict(zip(COLUMNS, tables[r][0], strict=True)) for r in requests if r in tables
        }
        return {row: (each["confidence"], each["found"] > 0) for row, each in about.items()}

    def _framed(self, row: int, judged: tuple[float, bool] | None) -> Strip:
        """With the box, the crops and the cut-out in place of the plain image."""
        job, method = self._result.job, self._drawn
        style = Export.of("crops", job.style).style
        ratios, framing = style.crop[:MOST_CROPS], {"zoom": style.zoom, "pad": style.pad}
        (spec,) = (spec for spec in job.methods if spec.name == method.name)

        def tile(label: str, what: str, **params: object) -> Tile:
            stage = drawing_of(self._seen, method.map, what, **params)
            return Tile(label, Request(stage, row, self._light))

        strip = self._strip(row, self._light)
        tiles = [
            tile("box", "boxes", ratios=ratios),
            *(tile(f"crop {r}", "crop", ratio=r, margin=style.margin, **framing) for r in ratios),
            tile("cut-out", "cutout", matte_side=matte_side(spec.method, method.map)),
            *strip.tiles[1:],
        ]
        note = judged and (f"confidence {judged[0]:.2f}" if judged[1] else "no object found")
        return replace(strip, tiles=tiles, note=note or "")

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
