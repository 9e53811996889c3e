"""The image at a standard size and brightness, and what is measured at each of its pixels."""

import math
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, resize
from saliency_tasks.colour import to_lab
from saliency_tasks.features.invariant import invariant_feature
from saliency_tasks.methods.fused.totals import column_totals

PLANES = {"colour": 3, "squares": 3, "filters": 24, "invariant": 3}
"""How many planes each group of measurements has, in their order."""

_LEAST_AREA, _MOST_AREA = 192 * 144, 384 * 288
_ENLARGEMENT = 2.5  # in area. More makes a small image look out of focus, as backgrounds do.
_MOST_ELONGATED = 3.0
_WHITE_SHARE = 0.01
_MOST_GAIN = 12.0
_EDGE_WEIGHTS = (1 / 16, 1 / 2, 1 / 2)  # of the squared slopes of L, a and b


class Pixels(NamedTuple):
    """An image's measurements. Their size (h, w) has a fixed area, unless the image is small."""

    fine: Array  # uint8 (2h, 2w, 3) Lab, with the lightness stretched
    lab: Array  # the same as uint8 (h, w, 3)
    rgb: Image  # (h, w, 3)
    gain: float  # by which the lightness was stretched
    totals: Array  # the `column_totals` of the (h, w) `PLANES`
    edges: Array  # float32 (h, w) gradient size


def measure(image: Image) -> Pixels:
    """Everything about an image that does not depend on its superpixels."""
    lightness, a, b = cv2.split(to_lab(resize(image, _standard_shape(*image.shape[:2]))))
    gain = _gain(lightness)
    lightness = cv2.convertScaleAbs(lightness, alpha=gain)
    fine = cv2.merge([lightness, a, b])
    lab = _halve(fine)

    colour = _planes(lab)
    invariant = invariant_feature(_stretched(_halve(lab)), bins=16)
    planes = chain(
        colour,
        map(np.square, colour),
        _filter_bank(lightness, colour),
        (resize(plane, lab.shape) for plane in _planes(invariant)),
    )
    totals = column_totals(planes, (sum(PLANES.values()), *lab.shape[:2]))
    steepness = (dx * dx + dy * dy for dx, dy in map(_slopes, colour))
    edges = np.sqrt(sum(map(np.multiply, steepness, _EDGE_WEIGHTS)))
    return Pixels(fine, lab, cv2.cvtColor(lab, cv2.COLOR_Lab2RGB), gain, totals, edges)


def _standard_shape(height: int, width: int) -> tuple[int, ...]:
    """Multiples of 16, so that the filter bank can halve them four times."""
    area = min(max(_ENLARGEMENT * height * width, _LEAST_AREA), _MOST_AREA)
    aspect = min(max(width / height, 1 / _MOST_ELONGATED), _MOST_ELONGATED)
    return tuple(16 * round(math.sqrt(area * ratio) / 16) for ratio in (1 / aspect, aspect))


def _gain(lightness: Array) -> float:
    """The factor that makes the brightest pixels white."""
    darker = np.bincount(lightness[::4, ::4].ravel()).cumsum()
    white = int(np.searchsorted(darker, (1 - _WHITE_SHARE) * darker[-1]))
    return 255 / max(white, 255 / _MOST_GAIN)


def _planes(picture: Array) -> list[Array]:
    return [plane.astype(np.float32, copy=False) for plane in cv2.split(picture)]


def _halve(picture: Array) -> Array:
    return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _stretched(picture: Array) -> Array:
    return cv2.merge(
        [cv2.normalize(plane, plane, 0, 255, cv2.NORM_MINMAX) for plane in cv2.split(picture)]
    )


def _filter_bank(fine: Array, colour: list[Array]) -> Iterator[Array]:
    """Sizes of filter responses at four scales, which tell of focus, texture and straight edges."""
    lightness, a, b = colour
    fine = fine.astype(np.float32)
    yield from (_halve(np.abs(plane)) for plane in (cv2.Laplacian(fine, -1), *_slopes(fine)))
    for _ in range(3):
        coarser = cv2.pyrDown(lightness)
        detail = lightness - cv2.pyrUp(coarser)
        chroma = _magnitude(cv2.Laplacian(a, -1), cv2.Laplacian(b, -1))
        level = [np.maximum(detail, 0), np.maximum(-detail, 0), chroma, *_oriented(lightness)]
        yield from (resize(plane, colour[0].shape) for plane in level)
        lightness, a, b = coarser, cv2.pyrDown(a), cv2.pyrDown(b)


def _magnitude(x: Array, y: Array) -> Array:
    # OpenCV's rounds differently with the arrays' place in memory, and np.hypot is slow.
    return np.sqrt(x * x + y * y)


def _slopes(plane: Array) -> tuple[Array, Array]:
    return cv2.Sobel(plane, -1, 1, 0, scale=1 / 4), cv2.Sobel(plane, -1, 0, 1, scale=1 / 4)


def _oriented(plane: Array) -> list[Array]:
    """From the structure tensor: change across, change down, straight edges and corners."""
    dx, dy = _slopes(plane)
    xx, yy, xy = (cv2.blur(product, (5, 5)) for product in (dx * dx, dy * dy, dx * dy))
    straight = _magnitude(xx - yy, 2 * xy)
    return [np.abs(dx), np.abs(dy), np.sqrt(straight), np.sqrt(np.abs(xx + yy - straight))]
