"""The comparison figure: rows of image, truth and each method's map."""

from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

import matplotlib
import matplotlib.figure
import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle

from flows.errors import BadSettings
from flows.graph.sources import IMAGE_FILE, MASK_FILE
from flows.report.paper.charts import SETTINGS, WIDTH, files_of
from flows.report.paper.main_table import Column, MainTable
from flows.report.paper.tables import DASH
from flows.report.wording import METRIC_WORDS, RANKING, shortened
from saliency_tasks.arrays import Array, as_map, resize, shrink

if TYPE_CHECKING:
    from pandas import DataFrame

ROWS = 6  # unless images are named
MOST_ROWS = 24
SIDE = 512  # pixels
_GAP, _LEFT, _FOOT, _WIDEST = 0.025, 0.24, 0.17, 1.4  # inches
_TALLEST = 1.35  # times a picture's width
_CENTRED: dict = {"ha": "center", "va": "center"}


class Pick(NamedTuple):
    column: Column
    key: str
    scores: "DataFrame"  # of that image, by the table's row


def picks_of(table: MainTable, names: Sequence[str]) -> list[Pick]:
    """The named images, or from each data set in turn those on which the methods differ most."""
    scores = _scores(table)
    if names:
        chosen = list(dict.fromkeys(pair for name in names for pair in _called(name, scores)))
        if len(chosen) > MOST_ROWS:
            raise BadSettings(f"the figure holds {MOST_ROWS} images, not {len(chosen)}: name fewer")
    else:
        queues = [[(column, key) for key in _most_disputed(own)] for column, own in scores.items()]
        chosen = [pair for turn in zip_longest(*queues) for pair in turn if pair][:ROWS]
        chosen.sort(key=lambda pair: list(scores).index(pair[0]))
    return [
        Pick(column, key, scores[column][scores[column]["key"] == key].set_index("row"))
        for column, key in chosen
    ]


def _scores(table: MainTable) -> dict[Column, "DataFrame"]:
    import pandas

    groups = {
        run: run.per_image([RANKING]).groupby(["dataset", "method", "light_kind", "light"])
        for run in table.runs
    }
    parts: dict[Column, list[DataFrame]] = {column: [] for column in table.titles}
    for (row, column), (run, summary) in table.entries.items():
        if row in table.rows:
            key = column.dataset, summary["method"], run.light.kind, run.light.level
            parts[column].append(groups[run].get_group(key).assign(row=row))
    return {column: pandas.concat(each) for column, each in parts.items()}


def _most_disputed(scores: "DataFrame") -> list[str]:
    """Those that most methods have come first. Of a single method, these are its worst."""
    images = scores.groupby("key")[RANKING].agg(["count", "std", "mean"])
    order = images.sort_values(["count", "std", "mean"], ascending=[False, False, True])
    return list(order.index[:ROWS])


def _called(name: str, scores: dict[Column, "DataFrame"]) -> list[tuple[Column, str]]:
    found = []
    for column, own in scores.items():
        spellings = [name, name.removeprefix(f"{column.dataset}/")]
        keys = own["key"][own["key"].isin(spellings) | own["image"].isin(spellings)]
        found += [(column, key) for key in keys.unique()]
    if not found:
        column, own = next(iter(scores.items()))
        example = f"{column.dataset}/{own['key'].iloc[0]}"
        raise BadSettings(f"no scored image is called {name!r}: use a name like {example}")
    return found


def caption_of(*, is_named: bool, methods: int) -> str:
    label = METRIC_WORDS[RANKING].label
    choice = f"on which their {label} differs most" if methods > 1 else f"of the lowest {label}"
    images = "" if is_named else f", for the images {choice}"
    return f"The maps of each method{images}. The number on a map is its {label}."


def pictures_of(table: MainTable, pick: Pick) -> list[Array | None]:
    """The image, the truth and each row's map, as uint8."""
    dataset, images = pick.column.dataset, pick.scores["image"]
    entries = {row: table.entries[row, pick.column] for row in images.index}
    pictures = []
    for role in (IMAGE_FILE.name, MASK_FILE.name):
        offers = (entry.run.picture(dataset, images[row], role) for row, entry in entries.items())
        pictures.append(next((offer for offer in offers if offer is not None), None))
    for row in table.rows:
        run, summary = entries.get(row, (None, {}))
        role = f"maps:{summary.get('method')}"
        pictures.append(run.picture(dataset, images[row], role) if run else None)
    small = [None if p is None else shrink(as_map(p) if p.ndim == 2 else p, SIDE) for p in pictures]
    shape = next((picture.shape for picture in small if picture is not None), ())
    return [None if picture is None else resize(picture, shape) for picture in small]


def draw_figure(table: MainTable, picks: Sequence[Pick]) -> dict[str, bytes]:
    """Its files, by extension."""
    rows = [pictures_of(table, pick) for pick in picks]
    first = int(all(row[0] is None for row in rows))  # `score` may know no images
    labels = ["Image", "Truth", *table.rows][first:]
    side = min(_WIDEST, (WIDTH - _LEFT) / len(labels) - _GAP)
    centres = _LEFT + (side + _GAP) * np.arange(len(labels)) + side / 2
    shapes = [next((p.shape for p in row if p is not None), (3, 4)) for row in rows]
    heights = [side * np.clip(shape[0] / shape[1], 0.3, _TALLEST) for shape in shapes]
    width = _LEFT + len(labels) * (side + _GAP)
    top = sum(heights) + len(rows) * _GAP + _FOOT
    with matplotlib.rc_context(SETTINGS):
        canvas = matplotlib.figure.Figure((width, top + _GAP))
        axes = canvas.add_axes((0, 0, 1, 1))  # in inches
        for pick, row, shape, height in zip(picks, rows, shapes, heights, strict=True):
            y, top = top - height / 2, top - height - _GAP
            lines = (shortened(text, int(22 * height)) for text in (pick.column.dataset, pick.key))
            axes.text(_LEFT / 2, y, "\n".join(lines), rotation=90, size=5, **_CENTRED)
            up, across = np.array(shape[:2]) * min(height / shape[0], side / shape[1]) / 2
            scores = [None, None, *map(pick.scores[RANKING].get, table.rows)]
            for x, picture, score in zip(centres, row[first:], scores[first:], strict=True):
                if picture is None:
                    axes.text(x, y, DASH, **_CENTRED)
                else:
                    _draw_picture(axes, picture, (x - across, x + across, y - up, y + up), score)
        labels = [shortened(label, int(24 * side)) for label in labels]
        size = min(7.5, 120 * side / max(map(len, labels)))
        for x, label in zip(centres, labels, strict=True):
            axes.text(x, _FOOT / 2, label, size=size, **_CENTRED)
        axes.set(xlim=(0, width), ylim=(0, canvas.get_figheight()))
        axes.set_axis_off()
        return files_of(canvas)


def _draw_picture(
    axes: Axes, picture: Array, extent: tuple[float, float, float, float], score: float | None
) -> None:
    left, right, bottom, top = extent
    axes.imshow(picture, "gray", vmin=0, vmax=255, extent=extent, aspect="auto")
    # Without a frame, an object at the picture's edge would run into the page.
    axes.add_patch(Rectangle((left, bottom), right - left, top - bottom, fill=False, lw=0.3))
    if score is not None:
        plate = {"facecolor": "black", "linewidth": 0, "pad": 0.8, "alpha": 0.7}
        corner = right - 0.02, bottom + 0.03
        axes.text(*corner, f"{score:.2f}", size=5, color="w", ha="right", bbox=plate)
