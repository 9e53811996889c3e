"""The salient object of a map: its box, the crops that keep it, and how far to trust it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Map, as_map
from saliency_tasks.boxes.subject import Box, Subject
from saliency_tasks.boxes.windows import parse_ratio, window

COLUMNS = ("x0", "y0", "x1", "y1", "found", "confidence", "area", "kept")


class Boxes(NamedTuple):
    found: bool  # if not, `box` is the whole image and the crops are centred
    box: Box
    crops: dict[str, Box]  # by ratio


def find_boxes(saliency: ArrayLike, ratios: Sequence[str] | str = ()) -> Boxes:
    """The salient object's box, and the best crop for each aspect ratio such as "16:9".

    `saliency` is (H, W), in any form that `score` takes. A crop is the largest window of its
    ratio, placed to keep the object, or else its head, and then the most saliency.
    """
    values = as_map(saliency)
    ratios = ratios.split(",") if isinstance(ratios, str) else ratios
    subject = Subject(values, values.shape)
    crops = {ratio: window(subject, parse_ratio(ratio)) for ratio in ratios}
    return Boxes(subject.found, subject.box, crops)


def confidence(saliency: ArrayLike) -> float:
    """How far to trust the object of a map, from 0 to 1, as in a run's `boxes.parquet`."""
    values = as_map(saliency)
    return Subject(values, values.shape).confidence


def box_table(saliency: Map, size: tuple[int, ...], *, ratios: Sequence[str]) -> Array:
    """The object's box and then each ratio's crop, as float64 rows of `COLUMNS`.

    They are in pixels of an image of `size` (height, width), whatever the size of the map.
    """
    subject = Subject(saliency, size)
    crops = [window(subject, parse_ratio(ratio)) for ratio in ratios]
    about = subject.found, subject.confidence, subject.area
    rows = [(*crop, *about, subject.kept(crop)) for crop in crops]
    return np.array([(*subject.box, *about, subject.found), *rows], np.float64)
