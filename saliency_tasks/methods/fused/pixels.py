"""The image at a standard size and brightness, and what is measured at each of its pixels."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, resize
from saliency_tasks.barrier import barrier_distance
from saliency_tasks.colour import to_lab
from saliency_tasks.invariant import invariant_feature

_AREA = 384 * 288
_MOST_ELONGATED = 3.0
_WHITE_SHARE = 0.01
_MOST_GAIN = 12.0


class Pixels(NamedTuple):
    """Whatever the image's size, these have about the same number of pixels."""

    fine: Array  # uint8 (2h, 2w, 3) Lab, with the lightness stretched
    lab: Array  # the same as uint8 (h, w, 3)
    rgb: Image  # (h, w, 3)
    gain: float  # by which the lightness was stretched
    planes: dict[str, Array]  # float32 (h, w, channels) by name
    edges: Array  # float32 (h, w) gradient size


def measure(image: Image) -> Pixels:
    """Everything about an image that does not depend on its superpixels."""
    aspect = min(max(image.shape[1] / image.shape[0], 1 / _MOST_ELONGATED), _MOST_ELONGATED)
    shape = tuple(16 * round(math.sqrt(_AREA * ratio) / 16) for ratio in (1 / aspect, aspect))
    lightness, a, b = cv2.split(to_lab(resize(image, shape)))
    gain = _gain(lightness)
    lightness = cv2.convertScaleAbs(lightness, alpha=gain)
    fine = cv2.merge([lightness, a, b])
    lab = _halve(fine)

    colour = lab.astype(np.float32)
    planes = {
        "colour": cv2.merge([colour, colour * colour]),
        "filters": _filter_bank(lightness.astype(np.float32), colour),
        "invariant": resize(invariant_feature(_stretched(_halve(lab)), bins=16), lab.shape),
        "barrier": barrier_distance(cv2.blur(lab, (3, 3))).astype(np.float32) / 64,
    }
    dx, dy = (cv2.Sobel(colour, -1, *axis, scale=1 / 8) for axis in ((1, 0), (0, 1)))
    edges = np.sqrt(cv2.transform(dx * dx + dy * dy, np.array([[0.25, 2.0, 2.0]])))
    return Pixels(fine, lab, cv2.cvtColor(lab, cv2.COLOR_Lab2RGB), gain, planes, edges)


def _gain(lightness: Array) -> float:
    """The factor that makes the brightest pixels white."""
    darker = np.bincount(lightness[::4, ::4].ravel()).cumsum()
    white = int(np.searchsorted(darker, (1 - _WHITE_SHARE) * darker[-1]))
    return 255 / max(white, 255 / _MOST_GAIN)


def _halve(picture: Array) -> Array:
    return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def _stretched(picture: Array) -> Array:
    return cv2.merge(
        [cv2.normalize(plane, plane, 0, 255, cv2.NORM_MINMAX) for plane in cv2.split(picture)]
    )


def _filter_bank(fine: Array, colour: Array) -> Array:
    """Sizes of filter responses, which tell of focus, texture and straight edges."""
    lightness, a, b = cv2.split(colour)
    sharpness = np.abs(cv2.Laplacian(fine, -1))
    responses = [_halve(sharpness), _halve(np.sqrt(sharpness)) ** 2]
    responses += map(_halve, _oriented(fine))
    for _ in range(3):
        coarser = cv2.pyrDown(lightness)
        detail = lightness - cv2.pyrUp(coarser)
        chroma = cv2.magnitude(cv2.Laplacian(a, -1), cv2.Laplacian(b, -1))
        level = [np.maximum(detail, 0), np.maximum(-detail, 0), chroma, *_oriented(lightness)]
        responses += [resize(plane, colour.shape) for plane in level]
        lightness, a, b = coarser, cv2.pyrDown(a), cv2.pyrDown(b)
    return cv2.merge(responses)


def _oriented(plane: Array) -> list[Array]:
    """From the structure tensor: change across, change down, straight edges and corners."""
    dx, dy = (cv2.Sobel(plane, -1, *axis, scale=1 / 4) for axis in ((1, 0), (0, 1)))
    xx, yy, xy = (cv2.blur(product, (5, 5)) for product in (dx * dx, dy * dy, dx * dy))
    straight = cv2.magnitude(xx - yy, 2 * xy)
    return [np.abs(dx), np.abs(dy), np.sqrt(straight), np.sqrt(np.abs(xx + yy - straight))]
