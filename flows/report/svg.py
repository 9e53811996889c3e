"""Where the parts of a chart lie in its SVG."""

import numpy as np
from numpy.typing import ArrayLike

from flows.report.plots import Axis, Chart, Line


class Frame:
    width, right, top = 360, 350, 8

    def __init__(self, chart: Chart) -> None:
        self._chart = chart
        names = chart.y.ticks.values()
        self.left = 16 + 7 * max(map(len, names)) if chart.y.has_names else 54
        self.bottom = self.top + (8 + 24 * len(names) if chart.y.has_names else 220)
        self.height = self.bottom + 42

    def x(self, values: ArrayLike) -> np.ndarray:
        return _between(self.left, self.right, values, self._chart.x)

    def y(self, values: ArrayLike) -> np.ndarray:
        return _between(self.bottom, self.top, values, self._chart.y)

    def points(self, x: ArrayLike, y: ArrayLike) -> str:
        pairs = zip(self.x(x).tolist(), self.y(y).tolist(), strict=True)
        return " ".join(f"{across},{down}" for across, down in pairs)

    def band(self, line: Line) -> str:
        x, (low, high) = np.asarray(line.x), np.asarray(line.band).T
        return f"{self.points(x, low)} {self.points(x[::-1], high[::-1])}"


def _between(start: float, end: float, values: ArrayLike, axis: Axis) -> np.ndarray:
    return np.interp(np.asarray(values), (axis.low, axis.high), (start, end)).round(1)
