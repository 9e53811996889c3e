"""The charts of one data set, as data. `page` draws them in SVG, and `paper` with matplotlib.

A chart is a row of panels. Bars and dots are lines too, so that drawing takes no decisions.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from flows.report.comparison import Comparison
from flows.report.floor import FLOOR_METHOD, Floor
from flows.report.wording import COMPARED, SHOWN, counted, light_name, shortened
from saliency_tasks.lighting import KINDS
from saliency_tasks.metrics.rows import LEVELS

_COLOURS = (
    *("#2563c9", "#e0701a", "#0f9478", "#c93a6e", "#7c55c7"),
    *("#b8960c", "#35a8d8", "#8a5430", "#6b9c1e", "#27314a"),
)
_DASHES = ((), (4, 1.5), (1, 1.5))
AGAINST_LIGHT = ("max_f", "s_measure", "mae")
MOST_BANDS = 8  # more would hide the lines
MOST_DOTS = 10  # a line with more points is drawn without them


class Style(NamedTuple):
    colour: str
    dashes: tuple[float, ...] = ()  # in line widths


FLOOR_STYLE = Style("#7d8491", (2.5, 2))


def style_of(number: int) -> Style:
    turn, colour = divmod(number, len(_COLOURS))
    return Style(_COLOURS[colour], _DASHES[turn % len(_DASHES)])


@dataclass(frozen=True)
class Line:
    name: str
    style: Style
    x: ArrayLike
    y: ArrayLike
    width: float = 1  # relative
    dots: bool = False
    band: ArrayLike | None = None  # (points, 2): a range of y around each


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
    kinds = dict.fromkeys(light.kind for light in comparison.lights)
    lit = [chart for kind in kinds if (chart := _against_light(comparison, kind, floor))]
    spread = [_spread(comparison)] if len(comparison.scored_rows) else []
    return [*lit, _curves(comparison), *spread]


def styles_of(comparison: Comparison) -> dict[str, Style]:
    rivals = [name for name in comparison.numbers if name != comparison.floor_name]
    styles = {name: style_of(number) for number, name in enumerate(rivals)}
    return {name: styles.get(name, FLOOR_STYLE) for name in comparison.numbers}


def _against_light(comparison: Comparison, kind: str, floor: Floor | None) -> Chart | None:
    # Every kind's neutral level gives the same pixels.
    normal = next((light for light in comparison.lights if light.is_neutral), None)
    lights = {KINDS[kind].neutral: normal} if normal else {}
    lights |= {n.level: n for n in comparison.lights if n.kind == kind and not n.is_neutral}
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
                dots = len(x) <= MOST_DOTS and method != comparison.floor_name
                lines.append(Line(method, style, x, [p.value for p in points], 1, dots, band))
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


def _curves(comparison: Comparison) -> Chart:
    styles = styles_of(comparison)
    pairs, by_threshold = [], {"f": list[Line](), "e": list[Line]()}
    for method, curves in comparison.curves.items():
        # Precision is undefined at a threshold that selects no pixel.
        selects = (curves["recall"] > 0) | (np.arange(LEVELS) == 0)
        recall, precision = curves["recall"][selects], curves["precision"][selects]
        pairs.append(Line(method, styles[method], recall, precision, dots=len(recall) == 1))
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
                    Line(method, style, ends[:2], [-place] * 2, 0.7),
                    Line(method, style, ends[2:4], [-place] * 2, 5),
                    Line(method, Style("#1b2130"), ends[4:], [-place], dots=True),
                ]
        x = Axis.fitting(SHOWN[metric].label, [line.x for line in lines])
        panels.append(Panel(x, Axis.of_names([shortened(name, 18) for name in methods]), lines))
    caption = (
        f"Per-image scores at {light_name(comparison.light)}. The dot is the median, the bar holds "
        "the middle half of the images, and the line runs from the 5th to the 95th percentile."
    )
    return Chart("spread", "Spread from image to image", caption, panels)
