"""The salient object of a map, its box, and the crops that keep it."""

import math
import re
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import cv2
import numpy as np
from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Map, Mask, as_map, shrink

LEAST_PART = 0.1  # of the largest part's area; anything smaller is a speck
LEAST_CONTRAST = 0.125 * 255
TIE = 0.99  # windows that hold this share of the best one's saliency are as good as it
_NUMBER = r"\s*([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*"
_RATIO = re.compile(f"{_NUMBER}[:xX/\N{MULTIPLICATION SIGN}]{_NUMBER}")


class Box(NamedTuple):
    """Pixel bounds as Pillow's `crop` takes them: the box is `image[y0:y1, x0:x1]`."""

    x0: int
    y0: int
    x1: int
    y1: int


class Boxes(NamedTuple):
    found: bool  # if not, `box` is the whole image and the crops are centred
    box: Box
    crops: dict[str, Box]  # by ratio


def find_boxes(saliency: ArrayLike, ratios: Sequence[str] | str = ()) -> Boxes:
    """The salient object's box, and the best crop for each aspect ratio such as "16:9".

    `saliency` is (H, W), in any form that `score` takes. A crop is the largest window of its
    ratio, placed to keep the object and then the most saliency.
    """
    values = as_map(saliency)
    ratios = ratios.split(",") if isinstance(ratios, str) else ratios
    table = box_table(values, values.shape, ratios=ratios)
    box, *crops = (Box(*row) for row in table[:, :4].tolist())
    return Boxes(bool(table[0, 4]), box, dict(zip(ratios, crops, strict=True)))


def box_table(saliency: Map, size: tuple[int, ...], *, ratios: Sequence[str]) -> Array:
    """The object's box and then each ratio's crop, as int32 rows of x0, y0, x1, y1 and `found`.

    They are in pixels of an image of `size` (height, width), whatever the size of the map.
    """
    height, width = size
    saliency = shrink(saliency)
    mask = object_mask(saliency)
    found = mask.any()
    # With no object, the whole image stands in for it, so that every crop is centred.
    mask, weights = (mask, saliency) if found else (~mask, np.zeros_like(saliency))
    x0, x1 = _span(mask.max(axis=0), width)
    y0, y1 = _span(mask.max(axis=1), height)

    rows = [(x0, y0, x1, y1, found)]
    columns_mass, rows_mass = weights.sum(axis=0), weights.sum(axis=1)
    for ratio in ratios:
        crop_height, crop_width = _largest_window(height, width, parse_ratio(ratio))
        left = _place(crop_width, width, x0, x1, columns_mass)
        top = _place(crop_height, height, y0, y1, rows_mass)
        rows.append((left, top, left + crop_width, top + crop_height, found))
    return np.array(rows, np.int32)


def object_mask(saliency: Map) -> Mask:
    """The parts above Otsu's threshold, less specks. Empty where nothing stands out.

    Stretching gives even noise the full range. So the parts stand out only if they are still
    brighter than the rest after a blur over a quarter of their area. That levels noise, texture
    and a map that is bright nearly all over, but not an object, however small.
    """
    _, bright = cv2.threshold(saliency, 0, 1, cv2.THRESH_OTSU)
    if bright.all() or not bright.any():
        return np.zeros(saliency.shape, bool)
    mask = bright.astype(bool)
    parts = cv2.connectedComponents(bright)[1][mask]  # OpenCV's own statistics are slower
    areas = np.bincount(parts)
    mask[mask] = (areas >= LEAST_PART * areas.max()).take(parts)

    side = math.isqrt(np.count_nonzero(mask)) // 2 | 1
    blurred = cv2.blur(saliency, (side, side), borderType=cv2.BORDER_REFLECT)
    inside, outside = (cv2.mean(blurred, part.view(np.uint8))[0] for part in (mask, ~mask))
    return mask if inside - outside >= LEAST_CONTRAST else np.zeros_like(mask)


def _span(covered: Array, length: int) -> tuple[int, int]:
    """The first and end of the true entries, scaled to `length` and rounded outwards."""
    first, last = np.flatnonzero(covered)[[0, -1]].tolist()
    return first * length // len(covered), -(-(last + 1) * length // len(covered))


def _largest_window(height: int, width: int, ratio: Fraction) -> tuple[int, int]:
    if width > height * ratio:
        return height, max(1, round(height * ratio))
    return max(1, round(width / ratio)), width


def _place(window: int, length: int, first: int, end: int, mass: Array) -> int:
    """Where a window starts along one axis, given the object's span and the saliency's profile.

    It holds the object, or lies within one that is too long. Of the best such places it takes the
    one most nearly centred on the object.
    """
    earliest, latest = np.clip(sorted((first, end - window)), 0, length - window)
    starts = np.arange(earliest, latest + 1)
    edges, running = np.linspace(0, length, len(mass) + 1), np.append(0, mass.cumsum())
    held = np.interp(starts + window, edges, running) - np.interp(starts, edges, running)
    best = starts[held >= TIE * held.max()]
    return int(best[np.abs(2 * best + window - first - end).argmin()])


def parse_ratio(text: str) -> Fraction:
    """Width over height, from text such as "16:9", "1.91:1" or "1920x1080"."""
    match = _RATIO.fullmatch(str(text))
    sides = [Fraction(side) for side in match.groups()] if match else []
    if not sides or not all(sides):
        raise ValueError(
            f"{text!r} is not an aspect ratio: give a positive width and height, such as 16:9"
        )
    return sides[0] / sides[1]
