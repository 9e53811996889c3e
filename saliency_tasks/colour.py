"""Colour spaces, each as three 8-bit channels."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image
from saliency_tasks.cie import lab_planes, luv_planes

Space: TypeAlias = Literal["rgb", "hsl", "luv", "cmy", "lab", "hsv", "ycbcr", "opponent"]

# Red against green, yellow against blue, and intensity; the last column is the offset.
_OPPONENT = np.array(
    [[1 / 2, -1 / 2, 0, 127.75], [1 / 4, 1 / 4, -1 / 2, 127.625], [1 / 3, 1 / 3, 1 / 3, 0]]
)

_CONVERSIONS: dict[Space, Callable[[Image], Array]] = {
    "rgb": lambda image: _split(image),
    "hsl": lambda image: _split(cv2.cvtColor(image, cv2.COLOR_RGB2HLS_FULL), (0, 2, 1)),
    "luv": lambda image: luv_planes(_split(image)),
    "cmy": lambda image: _split(~image),
    "lab": lambda image: lab_planes(_split(image)),
    "hsv": lambda image: _split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)),
    "ycbcr": lambda image: _split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb), (0, 2, 1)),
    "opponent": lambda image: _split(cv2.transform(image, _OPPONENT)),
}


def to_lab(image: Image) -> Array:
    """CIE Lab as uint8 (H, W, 3): L times 2.55, and a and b plus 128."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2Lab)


def to_planes(image: Image, space: Space) -> Array:
    """The channels of `space` in the order of its name, as uint8 (3, H, W) scaled to 0..255."""
    if space not in _CONVERSIONS:
        raise ValueError(f"unknown colour space {space!r}: choose from {', '.join(_CONVERSIONS)}")
    return _CONVERSIONS[space](image)


def _split(pixels: Array, order: tuple[int, int, int] = (0, 1, 2)) -> Array:
    planes = np.empty((3, *pixels.shape[:2]), np.uint8)
    cv2.split(pixels, [planes[channel] for channel in order])
    return planes
