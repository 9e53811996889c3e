"""`report.html`."""

import hashlib
from base64 import b64encode
from collections.abc import Mapping
from dataclasses import replace
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from numpy.typing import ArrayLike

from flows.commands.failures import failures_by_cause
from flows.graph.stages import IMAGE, PHOTO
from flows.report import bootstrap, sample, wording
from flows.report.breakdown import breakdown_of
from flows.report.charts import Axis, Line, Panel, breakdown_chart, charts_of, styles_of
from flows.report.comparison import compare
from flows.report.floor import floor_from
from flows.report.gallery import Gallery, Strip
from flows.results.result import Result
from flows.results.table import empty_masks_note
from flows.settings import dump_job
from saliency_tasks.stage import in_order

MOST_CAUSES = 10


class StageWork(NamedTuple):
    name: str
    computed: int
    reused: int
    seconds: float


def render_page(result: Result) -> str:
    comparisons = compare(result)
    gallery = Gallery(result, comparisons)
    floor_requests = [request for each in comparisons for request in each.floor_requests]
    fetched = result.fetch([*gallery.requests(), *floor_requests])
    scored = {}
    for each in comparisons:
        floor = floor_from(fetched, each.floor_requests)
        scored[each.dataset] = (
            each,
            floor,
            charts_of(each, floor),
            styles_of(each),
            breakdown_of(each),
        )
    causes = failures_by_cause(result.out) if result.details["failed"] else []
    script = (files(__package__) / "templates" / "report.js").read_text("utf-8")
    page = _environment().get_template("page.html")
    return page.render(
        details=result.details,
        job=result.job,
        settings=result.details.get("job") or dump_job(result.job),
        scored=scored,
        gallery=gallery,
        walk=_by_method(gallery.walk, result) if gallery.walk else [],
        walked_dataset=gallery.walk and result.excerpt.samples.datasets[gallery.walk.row],
        fetched=fetched,
        work=_work(result.details),
        causes=causes[:MOST_CAUSES],
        other_failures=sum(cause["count"] for cause in causes[MOST_CAUSES:]),
        script=script,
        script_hash=hashlib.sha256(script.encode()).digest(),
    )


def _by_method(walk: Strip, result: Result) -> list[Strip]:
    """What all methods see, then each one's own stages. A shared stage is in each of its rows."""
    shown = {tile.request.stage.inputs[0]: tile for tile in walk.tiles if tile.request}
    seen = [stage for stage in shown if stage.name in (PHOTO.name, IMAGE.name)]
    rows = [(walk.name, seen)] + [
        (method.name, [s for s in in_order([method.map]) if s in shown and s not in seen])
        for method in result.methods
        if method.map in shown
    ]
    return [replace(walk, name=name, tiles=[shown[s] for s in stages]) for name, stages in rows]


def _work(details: Mapping[str, Any]) -> list[StageWork]:
    """The slowest stage first."""
    computed, reused, seconds = details["computed"], details["reused"], details["stage_seconds"]
    work = [
        StageWork(name, computed.get(name, 0), reused.get(name, 0), seconds.get(name, 0))
        for name in {**computed, **reused}
    ]
    return sorted(work, key=lambda stage: -stage.seconds)


def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        Frame=Frame,
        breakdown_chart=breakdown_chart,
        empty_masks_note=empty_masks_note,
        words=wording,
        RESAMPLES=bootstrap.RESAMPLES,
        MOST_IMAGES=sample.MOST_IMAGES,
    )
    environment.filters.update(
        base64=lambda data: b64encode(data).decode(),
        count="{:,}".format,
        score="{:.3f}".format,
        signed=lambda value, places: f"{value:+.{places}f}".replace("-", "\N{MINUS SIGN}"),
    )
    return environment


class Frame:
    """Where the parts of a panel lie in its SVG. Matplotlib would add 0.9 s to every run."""

    width, right, top = 360, 350, 8

    def __init__(self, panel: Panel) -> None:
        self._panel = panel
        names = panel.y.ticks.values()
        self.left = 16 + 7 * max(map(len, names)) if panel.y.has_names else 54
        self.bottom = self.top + (8 + 24 * len(names) if panel.y.has_names else 220)
        self.height = self.bottom + 42

    def x(self, values: ArrayLike) -> np.ndarray:
        return _between(self.left, self.right, values, self._panel.x)

    def y(self, values: ArrayLike) -> np.ndarray:
        return _between(self.bottom, self.top, values, self._panel.y)

    def points(self, x: ArrayLike, y: ArrayLike) -> str:
        pairs = zip(self.x(x).tolist(), self.y(y).tolist(), strict=True)
        return " ".join(f"{across},{down}" for across, down in pairs)

    def band(self, line: Line) -> str:
        x, (low, high) = np.asarray(line.x), np.asarray(line.band).T
        return f"{self.points(x, low)} {self.points(x[::-1], high[::-1])}"


def _between(start: float, end: float, values: ArrayLike, axis: Axis) -> np.ndarray:
    return np.interp(np.asarray(values), (axis.low, axis.high), (start, end)).round(1)
