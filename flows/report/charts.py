"""The figures of one data set."""

import numpy as np

from flows.report.comparison import Comparison
from flows.report.floor import FLOOR_METHOD, Floor
from flows.report.plots import FLOOR_STYLE, Axis, Chart, Figure, Line, Style, style_of
from flows.report.wording import COMPARED, SHOWN, counted, light_name, shortened
from saliency_tasks.lighting import KINDS
from saliency_tasks.metrics.rows import LEVELS

AGAINST_LIGHT = ("max_f", "s_measure", "mae")
MOST_BANDS = 8  # more would hide the lines
MOST_DOTS = 10


def figures_of(comparison: Comparison, floor: Floor | None) -> list[Figure]:
    kinds = dict.fromkeys(light.kind for light in comparison.lights)
    lit = [figure for kind in kinds if (figure := _against_light(comparison, kind, floor))]
    spread = [_spread(comparison)] if len(comparison.scored_rows) else []
    return [*lit, _curves(comparison), *spread]


def styles_of(comparison: Comparison) -> dict[str, Style]:
    rivals = [name for name in comparison.numbers if name != comparison.floor_name]
    styles = {name: style_of(number) for number, name in enumerate(rivals)}
    return {name: styles.get(name, FLOOR_STYLE) for name in comparison.numbers}


def _against_light(comparison: Comparison, kind: str, floor: Floor | None) -> Figure | None:
    # Every kind's neutral level gives the same pixels.
    normal = next((light for light in comparison.lights if light.is_neutral), None)
    lights = {KINDS[kind].neutral: normal} if normal else {}
    lights |= {n.level: n for n in comparison.lights if n.kind == kind and not n.is_neutral}
    if len(lights) < 2:
        return None
    levels = sorted(lights)
    rows = {(row.method, row.light): row for row in comparison.rows}
    has_bands = len(comparison.main_rows) <= MOST_BANDS
    charts = []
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
        charts.append(Chart.fitting(kind.capitalize(), SHOWN[metric].label, lines))
    caption = f"{kind.capitalize()}: {KINDS[kind].meaning}."
    if any(line.band is not None for chart in charts for line in chart.lines):
        caption += " Bands are 95% intervals."
    if floor or comparison.floor_name:
        caption += " The grey line is the floor: a centred blob that ignores the pixels"
        caption += f", scored on {counted(floor.images, 'image')}." if floor else "."
    return Figure.with_legend(f"light-{kind}", f"Score against {kind}", caption, charts)


def _curves(comparison: Comparison) -> Figure:
    styles = styles_of(comparison)
    pairs, by_threshold = [], {"f": list[Line](), "e": list[Line]()}
    for method, curves in comparison.curves.items():
        # Thresholds that select nothing have no precision to speak of.
        selects = (curves["recall"] > 0) | (np.arange(LEVELS) == 0)
        recall, precision = curves["recall"][selects], curves["precision"][selects]
        pairs.append(Line(method, styles[method], recall, precision, dots=len(recall) == 1))
        for name, lines in by_threshold.items():
            lines.append(Line(method, styles[method], np.arange(LEVELS), curves[name]))
    charts = [
        Chart.fitting("Recall", "Precision", pairs),
        Chart.fitting("Threshold", "F-measure", by_threshold["f"]),
        Chart.fitting("Threshold", "E-measure", by_threshold["e"]),
    ]
    caption = f"Means over the images at each of 256 thresholds, at {light_name(comparison.light)}."
    return Figure.with_legend("curves", "Precision, recall, F and E", caption, charts)


def _spread(comparison: Comparison) -> Figure:
    styles, methods = styles_of(comparison), [row.method for row in comparison.main_rows]
    charts = []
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
        charts.append(Chart(x, Axis.of_names([shortened(name, 18) for name in methods]), lines))
    caption = (
        f"Per-image scores at {light_name(comparison.light)}. The dot is the median, the bar holds "
        "the middle half of the images, and the line runs from the 5th to the 95th percentile."
    )
    return Figure("spread", "Spread from image to image", caption, charts)
