"""Colour spaces, each as three 8-bit channels."""

from collections.abc import Callable
from typing import Literal, TypeAlias

import cv2
import numpy as np
from numpy import float32

from saliency_tasks.arrays import Array, Image
from saliency_tasks.colour.cie import write_lab, write_luv
from saliency_tasks.kernel import kernel

Space: TypeAlias = Literal["rgb", "hsl", "luv", "cmy", "lab", "hsv", "ycbcr", "opponent"]

# Red against green, yellow against blue, and intensity; the last column is the offset.
_OPPONENT = np.array(
    [[1 / 2, -1 / 2, 0, 127.75], [1 / 4, 1 / 4, -1 / 2, 127.625], [1 / 3, 1 / 3, 1 / 3, 0]]
)

_CONVERSIONS: dict[Space, Callable[[Image], Array]] = {
    "rgb": lambda image: _split(image),
    "hsl": lambda image: _convert(_split(image), _write_hsl),
    "luv": lambda image: _convert(_split(image), write_luv),
    "cmy": lambda image: _split(~image),
    "lab": lambda image: _convert(_split(image), write_lab),
    "hsv": lambda image: _split(cv2.cvtColor(image, cv2.COLOR_RGB2HSV_FULL)),
    "ycbcr": lambda image: _split(cv2.cvtColor(image, cv2.COLOR_RGB2YCrCb), (0, 2, 1)),
    "opponent": lambda image: _split(cv2.transform(image, _OPPONENT)),
}


LAB_PER_LEVEL = (100 / 255, 1, 1)
"""What one level of `to_lab` is in units of L, a and b."""


def to_lab(image: Image) -> Array:
    """CIE Lab as uint8 (H, W, 3): L times 2.55, and a and b plus 128."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2Lab)


def to_float_lab(image: Image) -> Array:
    """CIE Lab in its own units, as float32 (H, W, 3)."""
    return cv2.cvtColor(image * np.float32(1 / 255), cv2.COLOR_RGB2Lab)


def to_planes(image: Image, space: Space) -> Array:
    """The channels of `space` in the order of its name, as uint8 (3, H, W) scaled to 0..255."""
    if space not in _CONVERSIONS:
        raise ValueError(f"unknown colour space {space!r}: choose from {', '.join(_CONVERSIONS)}")
    return _CONVERSIONS[space](image)


def _split(pixels: Array, order: tuple[int, int, int] = (0, 1, 2)) -> Array:
    planes = np.empty((3, *pixels.shape[:2]), np.uint8)
    cv2.split(pixels, [planes[channel] for channel in order])
    return planes


def _convert(rgb: Array, write: Callable[[Array, Array], None]) -> Array:
    planes = np.empty(rgb.shape, np.uint8)
    write(rgb.reshape(3, -1), planes.reshape(3, -1))
    return planes


@kernel
def _write_hsl(rgb: Array, hsl: Array) -> None:
    for pixel in range(rgb.shape[1]):
        red, green, blue = rgb[0, pixel], rgb[1, pixel], rgb[2, pixel]
        r, g, b = float32(red), float32(green), float32(blue)
        high, low = float32(max(red, green, blue)), float32(min(red, green, blue))
        chroma, total = high - low, high + low
        if high == r:
            sixths = g - b + (float32(6) * chroma if g < b else float32(0))
        elif high == g:
            sixths = b - r + float32(2) * chroma
        else:
            sixths = r - g + float32(4) * chroma
        hue = sixths * float32(255 / 6) / max(chroma, float32(1))
        saturation = chroma * float32(255) / max(min(total, float32(510) - total), float32(1))
        hsl[0, pixel] = np.int32(hue + float32(0.5))
        hsl[1, pixel] = np.int32(saturation + float32(0.5))
        hsl[2, pixel] = np.int32(total * float32(0.5) + float32(0.5))
