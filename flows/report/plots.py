"""What a chart is made of. Everything is a line, so that drawing one needs no decisions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

_COLOURS = (
    *("#2563c9", "#e0701a", "#0f9478", "#c93a6e", "#7c55c7"),
    *("#b8960c", "#35a8d8", "#8a5430", "#6b9c1e", "#27314a"),
)
_DASHES = ((), (4, 1.5), (1, 1.5))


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
class Chart:
    x: Axis
    y: Axis
    lines: list[Line]

    @classmethod
    def fitting(cls, x_label: str, y_label: str, lines: list[Line]) -> "Chart":
        heights = [line.y for line in lines] + [n.band for n in lines if n.band is not None]
        x = Axis.fitting(x_label, [line.x for line in lines])
        return cls(x, Axis.fitting(y_label, heights), lines)


@dataclass(frozen=True)
class Figure:
    """Charts that share a legend."""

    key: str  # in its file's name
    title: str
    caption: str
    charts: list[Chart]
    legend: dict[str, Style] = field(default_factory=dict)

    @classmethod
    def with_legend(cls, key: str, title: str, caption: str, charts: list[Chart]) -> "Figure":
        legend = {line.name: line.style for chart in charts for line in chart.lines}
        return cls(key, title, caption, charts, legend)
