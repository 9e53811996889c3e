"""Colour spaces, each as three 8-bit channels."""

from collections.abc import Callable
from functools import partial
from typing import Literal, TypeAlias

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image

Space: TypeAlias = Literal["rgb", "hsl", "luv", "cmy", "lab", "hsv", "ycbcr", "opponent"]

# Red against green, yellow against blue, and intensity; the last column is the offset.
_OPPONENT = np.array(
    [[1 / 2, -1 / 2, 0, 127.75], [1 / 4, 1 / 4, -1 / 2, 127.625], [1 / 3, 1 / 3, 1 / 3, 0]]
)

# Each space's conversion, and where that puts the channels that the space's name lists.
_CONVERSIONS: dict[Space, tuple[Callable[[Image], Array], tuple[int, int, int]]] = {
    "rgb": (np.asarray, (0, 1, 2)),
    "hsl": (partial(cv2.cvtColor, code=cv2.COLOR_RGB2HLS_FULL), (0, 2, 1)),
    "luv": (partial(cv2.cvtColor, code=cv2.COLOR_RGB2Luv), (0, 1, 2)),
    "cmy": (np.invert, (0, 1, 2)),
    "lab": (partial(cv2.cvtColor, code=cv2.COLOR_RGB2Lab), (0, 1, 2)),
    "hsv": (partial(cv2.cvtColor, code=cv2.COLOR_RGB2HSV_FULL), (0, 1, 2)),
    "ycbcr": (partial(cv2.cvtColor, code=cv2.COLOR_RGB2YCrCb), (0, 2, 1)),
    "opponent": (partial(cv2.transform, m=_OPPONENT), (0, 1, 2)),
}


def to_lab(image: Image) -> Array:
    """CIE Lab as uint8 (H, W, 3): L times 2.55, and a and b plus 128."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2Lab)


def to_planes(image: Image, space: Space) -> Array:
    """The channels of `space` in the order of its name, as uint8 (3, H, W) scaled to 0..255."""
    if space not in _CONVERSIONS:
        raise ValueError(f"unknown colour space {space!r}: choose from {', '.join(_CONVERSIONS)}")
    convert, order = _CONVERSIONS[space]
    planes = np.empty((3, *image.shape[:2]), np.uint8)
    cv2.split(convert(image), [planes[channel] for channel in order])
    return planes
