"""The charts of one data set, as data. `page` draws them in SVG, and `paper` with matplotlib.

A chart is a row of panels. Bars and dots are lines too, so that drawing takes no decisions.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flows.report.breakdown import Part
from flows.report.comparison import Comparison
from flows.report.floor import FLOOR_METHOD, Floor
from flows.report.wording import (
    COMPARED,
    RANKING,
    SHOWN,
    TRAITS,
    counted,
    light_name,
    shortened,
    traits_note,
)
from saliency_tasks.lighting import KINDS
from saliency_tasks.metrics.rows import LEVELS

_COLOURS = (
    *("#2563c9", "#e0701a", "#0f9478", "#c93a6e", "#7c55c7"),
    *("#b8960c", "#35a8d8", "#8a5430", "#6b9c1e", "#27314a"),
)
_DASHES = ((), (4, 1.5), (1, 1.2), (6, 1.5, 1, 1.5), (8, 2), (3, 1, 1, 1, 1, 1))


def _polygon(corners: int, turn: float = 0, *, waist: float = 0) -> tuple[tuple[float, float], ...]:
    """Around the origin, with a corner on top unless it is turned. With a waist it is a star."""
    radii = [1.25, waist] * corners if waist else [1 + 1 / corners] * corners
    angles = 2 * np.pi * (np.arange(len(radii)) / len(radii) + turn)
    return tuple((r * math.sin(a), r * math.cos(a)) for r, a in zip(radii, angles, strict=True))


# Colours, dashes and marks come round at different times, so no two lines look alike in grey.
_MARKS = (
    *(_polygon(12), _polygon(4, 1 / 8), _polygon(3), _polygon(4), _polygon(3, 1 / 2)),
    *(_polygon(5, waist=0.6), _polygon(4, 1 / 8, waist=0.5)),
)
AGAINST_LIGHT = ("max_f", "s_measure", "mae")
MOST_BANDS = 8  # more would hide the lines
MOST_DOTS = 10  # a line with more points has marks on a few


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...] = ()  # in line widths
    mark: tuple[tuple[float, float], ...] = _MARKS[0]  # its corners
    number: int = 0


FLOOR_STYLE = Style("#7d8491", (2.5, 2), ())


def style_of(number: int) -> Style:
    colour, dashes = _COLOURS[number % len(_COLOURS)], _DASHES[number % len(_DASHES)]
    return Style(colour, dashes, _MARKS[number % len(_MARKS)], number)


@dataclass(frozen=True)
class Line:
    name: str
    style: Style
    x: ArrayLike
    y: ArrayLike
    width: float = 1  # relative
    dots: bool = True
    band: ArrayLike | None = None  # (points, 2): a range of y around each

    @property
    def marked(self) -> list[int]:
        """The points that get a mark. On a long line, each style marks others."""
        count = np.size(self.x) if self.dots and self.style.mark else 0
        step = 1 if count <= MOST_DOTS else count // 5
        return list(range(step * (2 * self.style.number % 7) // 7, count, step))


@dataclass(frozen=True)
class Axis:
    label: str
    low: float
    high: float
    ticks: dict[float, str]

    @classmethod
    def fitting(cls, label: str, values: Sequence[ArrayLike]) -> "Axis":
        """Round ticks, and little more room than the values need."""
        joined = np.concatenate([np.ravel(each) for each in values])
        low, high = float(joined.min()), float(joined.max())
        margin = max(0.04 * (high - low), 0.005)
        low, high = low - margin, high + margin
        unit = 10.0 ** math.floor(math.log10((high - low) / 6))
        step = next(unit * n for n in (1, 2, 5, 10) if (high - low) / (unit * n) <= 6)
        decimals = max(0, -math.floor(math.log10(step)))
        counts = range(math.ceil(low / step), math.floor(high / step) + 1)
        return cls(label, low, high, {n * step: f"{n * step:.{decimals}f}" for n in counts})

    @classmethod
    def of_names(cls, names: Sequence[str]) -> "Axis":
        """Name n stands at -n, so that the first is on top."""
        return cls("", 0.4 - len(names), 0.6, {-n: name for n, name in enumerate(names)})

    @property
    def has_names(self) -> bool:
        return not self.label


@dataclass(frozen=True)
class Panel:
    x: Axis
    y: Axis
    lines: list[Line]

    @classmethod
    def fitting(cls, x_label: str, y_label: str, lines: list[Line]) -> "Panel":
        heights = [line.y for line in lines] + [n.band for n in lines if n.band is not None]
        x = Axis.fitting(x_label, [line.x for line in lines])
        return cls(x, Axis.fitting(y_label, heights), lines)


@dataclass(frozen=True)
class Chart:
    """Panels that share a legend."""

    key: str  # in its file's name
    title: str
    caption: str
    panels: list[Panel]
    legend: dict[str, Style] = field(default_factory=dict)

    @classmethod
    def with_legend(cls, key: str, title: str, caption: str, panels: list[Panel]) -> "Chart":
        legend = {line.name: line.style for panel in panels for line in panel.lines}
        return cls(key, title, caption, panels, legend)


def charts_of(comparison: Comparison, floor: Floor | None) -> list[Chart]:
    lit = [
        chart
        for kind in comparison.beside_normal
        if (chart := _against_light(comparison, kind, floor))
    ]
    spread = [_spread(comparison)] if len(comparison.scored_rows) else []
    return [*lit, _curves(comparison), *spread]


def styles_of(comparison: Comparison) -> dict[str, Style]:
    rivals = [name for name in comparison.numbers if name != comparison.floor_name]
    styles = {name: style_of(number) for number, name in enumerate(rivals)}
    return {name: styles.get(name, FLOOR_STYLE) for name in comparison.numbers}


def _against_light(comparison: Comparison, kind: str, floor: Floor | None) -> Chart | None:
    lights = comparison.beside_normal[kind]
    if len(lights) < 2:
        return None
    levels = sorted(lights)
    rows = {(row.method, row.light): row for row in comparison.rows}
    has_bands = len(comparison.main_rows) <= MOST_BANDS
    panels = []
    for metric in AGAINST_LIGHT:
        lines = []
        for method, style in styles_of(comparison).items():
            if x := [level for level in levels if (method, lights[level]) in rows]:
                points = [rows[method, lights[level]].estimates[metric] for level in x]
                ends = [point.interval for point in points if point.interval]
                band = ends if has_bands and len(ends) == len(x) else None
                lines.append(Line(method, style, x, [p.value for p in points], band=band))
        if floor:
            name, y = f"{FLOOR_METHOD} (floor)", [floor.scores[metric]] * 2
            lines.append(Line(name, FLOOR_STYLE, [levels[0], levels[-1]], y))
        panels.append(Panel.fitting(kind.capitalize(), SHOWN[metric].label, lines))
    caption = f"{kind.capitalize()}: {KINDS[kind].meaning}."
    if any(line.band is not None for panel in panels for line in panel.lines):
        caption += " Bands are 95% intervals."
    if floor or comparison.floor_name:
        caption += " The grey line is the floor: a centred blob that ignores the pixels"
        caption += f", scored on {counted(floor.images, 'image')}." if floor else "."
    return Chart.with_legend(f"light-{kind}", f"Score against {kind}", caption, panels)


def breakdown_chart(comparison: Comparison, parts: Mapping[str, Sequence[Part]]) -> Chart | None:
    has_bands, panels = len(comparison.main_rows) <= MOST_BANDS, []
    for trait, groups in parts.items():
        lines = []
        for method, style in styles_of(comparison).items():
            if x := [at for at, part in enumerate(groups) if (method, RANKING) in part.estimates]:
                points = [groups[at].estimates[method, RANKING] for at in x]
                ends = [point.interval or (point.value,) * 2 for point in points]
                y = [point.value for point in points]
                lines.append(Line(method, style, x, y, band=ends if has_bands else None))
        ticks = {float(at): part.label for at, part in enumerate(groups)}
        if lines:
            x_axis = Axis(TRAITS[trait].label, -0.4, len(groups) - 0.6, ticks)
            panels.append(replace(Panel.fitting("", SHOWN[RANKING].label, lines), x=x_axis))
    if not panels:
        return None
    # One scale shows which trait matters most.
    y_axis = Panel.fitting("", SHOWN[RANKING].label, [n for p in panels for n in p.lines]).y
    intervals = ", with 95% intervals" if has_bands else ""
    caption = f"Means at {light_name(comparison.light)}{intervals}. {traits_note(parts)}"
    panels = [replace(panel, y=y_axis) for panel in panels]
    return Chart.with_legend("breakdown", "Scores by kind of image", caption, panels)


def _curves(comparison: Comparison) -> Chart:
    styles = styles_of(comparison)
    pairs, by_threshold = [], {"f": list[Line](), "e": list[Line]()}
    for method, curves in comparison.curves.items():
        # Precision is undefined at a threshold that selects no pixel.
        selects = (curves["recall"] > 0) | (np.arange(LEVELS) == 0)
        recall, precision = curves["recall"][selects], curves["precision"][selects]
        pairs.append(Line(method, styles[method], recall, precision))
        for name, lines in by_threshold.items():
            lines.append(Line(method, styles[method], np.arange(LEVELS), curves[name]))
    panels = [
        Panel.fitting("Recall", "Precision", pairs),
        Panel.fitting("Threshold", "F-measure", by_threshold["f"]),
        Panel.fitting("Threshold", "E-measure", by_threshold["e"]),
    ]
    caption = f"Means over the images at each of 256 thresholds, at {light_name(comparison.light)}."
    return Chart.with_legend("curves", "Precision, recall, F and E", caption, panels)


def _spread(comparison: Comparison) -> Chart:
    styles, methods = styles_of(comparison), [row.method for row in comparison.main_rows]
    panels = []
    for metric in COMPARED:
        lines = []
        for place, method in enumerate(methods):
            scores, style = comparison.per_image(method, metric), Style(styles[method].colour)
            if np.isfinite(scores).any():
                ends = np.nanpercentile(scores, [5, 95, 25, 75, 50])
                lines += [
                    Line(method, style, ends[:2], [-place] * 2, 0.7, dots=False),
                    Line(method, style, ends[2:4], [-place] * 2, 5, dots=False),
                    Line(method, Style("#1b2130"), ends[4:], [-place]),
                ]
        x = Axis.fitting(SHOWN[metric].label, [line.x for line in lines])
        panels.append(Panel(x, Axis.of_names([shortened(name, 18) for name in methods]), lines))
    caption = (
        f"Per-image scores at {light_name(comparison.light)}. The dot is the median, the bar holds "
        "the middle half of the images, and the line runs from the 5th to the 95th percentile."
    )
    return Chart("spread", "Spread from image to image", caption, panels)
