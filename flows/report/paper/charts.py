"""Charts through matplotlib, as wide as the text of a two-column paper."""

import io
import math

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from flows.report.charts import Chart, Panel, Style
from flows.report.wording import shortened

WIDTH = 7  # inches
_LINE = 1.1  # points
SETTINGS: dict = {
    "font.size": 7.5,
    "text.usetex": False,
    "text.parse_math": False,
    "pdf.fonttype": 42,  # publishers refuse Type 3
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
    "axes.axisbelow": True,
    "grid.color": "#e8eaee",
    "grid.linewidth": 0.5,
    "lines.solid_capstyle": "butt",
}


def draw_chart(chart: Chart) -> dict[str, bytes]:
    """Its files, by extension."""
    names = [shortened(name, 32) for name in chart.legend]
    width, letters = (WIDTH, 100) if len(chart.panels) > 1 else (WIDTH / 2, 50)
    columns = min(len(names), letters // (8 + max(map(len, names)))) if names else 1
    first = chart.panels[0].y
    height = 0.55 + 0.17 * len(first.ticks) if first.has_names else 2
    is_shared = all(panel.y == first for panel in chart.panels)
    with matplotlib.rc_context(SETTINGS):
        size = width, height + 0.17 * math.ceil(len(names) / columns)
        canvas = matplotlib.figure.Figure(size, layout="constrained")
        all_axes = canvas.subplots(1, len(chart.panels), sharey=is_shared, squeeze=False)[0]
        for axes, panel in zip(all_axes, chart.panels, strict=True):
            _draw_panel(axes, panel)
            if is_shared:
                axes.label_outer()
        if names:
            handles = [Line2D([], [], lw=_LINE, **_pen(style)) for style in chart.legend.values()]
            legend = canvas.legend(
                handles,
                [""] * len(names),
                loc="outside upper center",
                ncols=columns,
                frameon=False,
                handlelength=3,
            )
            # Given as labels, names that start with an underscore would be dropped.
            for text, name in zip(legend.get_texts(), names, strict=True):
                text.set_text(name)
        return files_of(canvas)


def files_of(canvas: matplotlib.figure.Figure) -> dict[str, bytes]:
    pdf, png = io.BytesIO(), io.BytesIO()
    canvas.savefig(pdf, format="pdf", dpi=400, metadata={"CreationDate": None})
    canvas.savefig(png, format="png", dpi=300)
    return {"pdf": pdf.getvalue(), "png": png.getvalue()}


def _pen(style: Style) -> dict:
    pen = {"color": style.colour, "linestyle": (0, style.dashes) if style.dashes else "-"}
    return pen | {"marker": list(style.mark) or "", "markersize": 4.2, "markeredgewidth": 0}


def _draw_panel(axes: Axes, panel: Panel) -> None:
    for line in panel.lines:
        axes.plot(line.x, line.y, lw=_LINE * line.width, markevery=line.marked, **_pen(line.style))
        if line.band is not None:
            low, high = np.asarray(line.band).T
            axes.fill_between(line.x, low, high, color=line.style.colour, alpha=0.12, lw=0)
    for drawn, axis in ((axes.xaxis, panel.x), (axes.yaxis, panel.y)):
        drawn.set_ticks(list(axis.ticks), list(axis.ticks.values()))
        drawn.set_label_text(axis.label)
        drawn.grid(not axis.has_names)
    axes.set(xlim=(panel.x.low, panel.x.high), ylim=(panel.y.low, panel.y.high))
