"""From Pillow's many modes and NumPy's many types to 8-bit arrays."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from storage.errors import BadInput

Bytes = NDArray[np.uint8]
Channels = list[Bytes]  # red, green and blue, or one for a picture in which all three are equal

_STRIP_PIXELS = 1 << 18
_OVERSHOOT = 0.1  # how far bicubic resizing may push a float outside [0, 1]
_FAINTEST_FLOAT_PEAK = 32  # floats that peak between 1 and this are scores, not 8-bit levels
_CHANNEL_NOISE = 64  # how far JPEG compression may push the channels of a grey apart
_COLOURED_SHARE = 0.1
_LUMA = np.array([4899, 9617, 1868], np.int32)  # of 1 << 14


def to_array(picture: Image.Image) -> Bytes:
    """The pixels of an L or RGB picture, copied in strips to take a third of the memory."""
    width, height = picture.size
    rows = max(1, _STRIP_PIXELS // width)
    if rows >= height:
        return np.array(picture)
    pixels = np.empty((height, width, 3) if picture.mode == "RGB" else (height, width), np.uint8)
    for top in range(0, height, rows):
        strip = picture.crop((0, top, width, min(top + rows, height)))
        pixels[top : top + rows] = np.asarray(strip)
    return pixels


def split_alpha(picture: Image.Image) -> tuple[Image.Image, Image.Image | None]:
    """Any picture as an L or RGB one, and its opacity unless it is opaque throughout."""
    mode = "L" if _has_grey_mode(picture) else "RGB"
    alpha = None
    if picture.has_transparency_data:
        picture = _converted(picture, "LA" if mode == "L" else "RGBA")
        alpha = picture.getchannel("A")
        if alpha.getextrema() == (255, 255):
            alpha = None
    return _converted(picture, mode), alpha


def to_channels(picture: Image.Image) -> Channels:
    """The channels of an L or RGB picture."""
    if picture.mode == "L":
        return [to_array(picture)]
    red, green, blue = (to_array(picture.getchannel(band)) for band in "RGB")
    is_grey = np.array_equal(red, green) and np.array_equal(red, blue)
    return [red] if is_grey else [red, green, blue]


def to_grey(channels: Channels) -> Bytes:
    """The luma, rounded as in OpenCV, with which scores are published."""
    if len(channels) == 1:
        return channels[0]
    red, green, blue = channels
    grey, tinted = red.copy(), np.flatnonzero((red != green) | (red != blue))
    weighted = sum(c.take(tinted) * w for c, w in zip(channels, _LUMA, strict=True))
    grey.put(tinted, (weighted + (1 << 13)) >> 14)
    return grey


def is_coloured(channels: Channels) -> bool:
    """Whether much of what is not black has a colour. Grey masks may have coloured specks."""
    if len(channels) == 1:
        return False
    red, green, blue = channels
    strength = np.maximum(np.maximum(red, green), blue)
    spread = strength - np.minimum(np.minimum(red, green), blue)
    coloured = np.count_nonzero(spread >= _CHANNEL_NOISE)
    return bool(coloured > _COLOURED_SHARE * np.count_nonzero(strength >= _CHANNEL_NOISE))


def to_levels(values: NDArray[Any]) -> Bytes:
    """Booleans, floats in [0, 1] or [0, 255], and 8- or 16-bit integers, as levels 0 to 255."""
    low, high = float(values.min()), float(values.max())
    is_float = values.dtype.kind == "f"
    if not np.isfinite([low, high]).all():
        raise BadInput("Some values are NaN or infinite: save finite values in [0, 1]")
    if values.dtype.kind == "b" or (is_float and low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT):
        values = np.rint(values.astype(np.float64).clip(0, 1) * 255)
    elif is_float and low >= 0 and _FAINTEST_FLOAT_PEAK <= high <= 255:
        values = np.rint(values)
    elif is_float or low < 0 or high > 0xFFFF:
        raise BadInput(f"The values run from {low:g} to {high:g}: scale them to [0, 1]")
    elif high > 255:
        values = values >> 8
    return values.astype(np.uint8, order="C")


def to_photo_levels(values: NDArray[Any]) -> Bytes:
    """As `to_levels`, but a sensor's 10 or 12 bits fill the range, where they would be black."""
    if values.dtype.kind in "ui" and values.min() >= 0 and 255 < (high := values.max()) < 1 << 12:
        is_from_eight_bits = not (values % 257).any()
        if not is_from_eight_bits:
            values = values >> (2 if high < 1 << 10 else 4)
    return to_levels(values)


def _has_grey_mode(picture: Image.Image) -> bool:
    if picture.mode == "P" and (palette := picture.getpalette()):
        return palette[0::3] == palette[1::3] == palette[2::3]
    return picture.mode in ("1", "L", "LA")


def _converted(picture: Image.Image, mode: str) -> Image.Image:
    return picture if picture.mode == mode else picture.convert(mode)
