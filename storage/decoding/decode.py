"""Files to arrays: photographs, and maps and masks in the many ways that tools save them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from storage.decoding import npy
from storage.decoding.headers import decoder_errors, open_picture, picture_size
from storage.decoding.levels import (
    Bytes,
    Channels,
    is_coloured,
    split_alpha,
    to_array,
    to_channels,
    to_grey,
    to_levels,
    to_photo_levels,
)
from storage.decoding.loading import is_deep, load_upright
from storage.decoding.profiles import in_srgb, to_srgb
from storage.errors import BadInput

Mask = NDArray[np.bool_]

_THRESHOLD = 128  # the object is above it, as in PySODMetrics
_LOWEST_GRADE = 21  # one vote in twelve, the faintest object in PASCAL-S
_BLACK, _WHITE = 32, 224
_FEW_TONES = 24


class Photo(NamedTuple):
    """What an output keeps of its input. All other metadata is left behind."""

    pixels: Bytes  # upright sRGB (H, W, 3), with what is transparent laid on white
    rgba: Bytes | None  # the file's own colours and alpha, unless it is opaque
    dpi: tuple[float, float] | None


def decode_photo(data: bytes, *, at_least: int | None = None) -> Photo:
    """With `at_least`, a large JPEG may come back smaller, which is several times as fast.

    It then has no fewer pixels than that on its long side.
    """
    original = load_upright(data, at_least=at_least, levels=to_photo_levels)
    picture, alpha = (original, None) if original.mode == "CMYK" else split_alpha(original)
    picture, rgba = in_srgb(picture, original.info.get("icc_profile")), None
    if alpha is not None:
        rgba = np.dstack([to_array(picture), to_array(alpha)])
        picture = Image.composite(picture, Image.new("RGB", picture.size, "white"), alpha)
    return Photo(to_array(picture), rgba, original.info["dpi"])


def decode_image(data: bytes, *, at_least: int | None = None) -> Bytes:
    """The `pixels` of `decode_photo`."""
    return decode_photo(data, at_least=at_least).pixels


def needs_conversion(data: bytes) -> bool:
    """Whether a file has a colour profile other than sRGB, or 16 bits. Reads only its header."""
    try:
        with decoder_errors():
            picture = open_picture(data)
            return is_deep(picture) or to_srgb(picture.info.get("icc_profile")) is not None
    except BadInput:
        return False


def decode_map(data: bytes) -> Bytes:
    """The map as uint8 (H, W), not stretched."""
    if npy.is_npy(data):
        picture_size(data)  # refuses what is too large
        return to_levels(npy.load(data))
    picture, alpha = split_alpha(load_upright(data))
    channels = to_channels(picture)
    if alpha is not None and np.ptp(to_grey(channels)) == 0:
        return to_array(alpha)
    if is_coloured(channels):
        raise BadInput("The map is in colour, like a heat map or a photograph: save it in grey")
    return to_grey(channels)


def decode_mask(data: bytes) -> Mask:
    """The mask as bool (H, W), true on the object."""
    if npy.is_npy(data):
        return _from_grey(decode_map(data))
    original = load_upright(data)
    picture, alpha = split_alpha(original)
    channels = to_channels(picture)
    if alpha is not None:
        return _from_alpha(to_grey(channels), to_array(alpha))
    if is_coloured(channels):
        return _from_colour(channels, exact=original.mode == "P")
    return _from_grey(to_grey(channels))


def _from_grey(grey: Bytes) -> Mask:
    peak = int(grey.max())
    if 1 < peak < _LOWEST_GRADE:
        raise BadInput(
            f"The mask's values end at {peak}, like class labels: save the object as 255 on 0"
        )
    return grey > (0 if peak == 1 else _THRESHOLD)


def _from_alpha(grey: Bytes, alpha: Bytes) -> Mask:
    """The object is what is opaque, unless a black and white mask is drawn there."""
    if alpha.min() == alpha.max():
        return _from_grey(grey) if alpha.any() or grey.min() < grey.max() else alpha > 0
    opaque = _from_grey(alpha)
    shown = grey[opaque]
    black, white = np.count_nonzero(shown < _BLACK), np.count_nonzero(shown >= _WHITE)
    is_drawn = black and white and black + white > 0.95 * shown.size
    return opaque & (grey > _THRESHOLD) if is_drawn else opaque


def _from_colour(channels: Channels, *, exact: bool) -> Mask:
    """Objects painted in any colours on black. Only a palette is free of blended edges."""
    strength = np.maximum.reduce(channels)
    if strength.min() >= _BLACK and any(map(np.ptp, channels)):
        raise BadInput("The mask is in colour with no black background: save it as white on black")
    return strength >= (_BLACK if exact else strength.max() / 2)


def looks_like_mask(data: bytes) -> bool:
    """Whether a picture is black and white, or a few flat tones on black, unlike a photograph."""
    if npy.is_npy(data):
        return True
    picture, alpha = split_alpha(load_upright(data))
    channels = to_channels(picture)
    if picture.getcolors(_FEW_TONES) and (alpha or to_grey(channels).min() == 0):
        return True
    counts = picture.convert("L").histogram()
    extremes = sum(counts[:_BLACK]) + sum(counts[_WHITE:])
    # A grey photograph of the night is as dark, but is not exactly black.
    exact = counts[0] + counts[255]
    return extremes > 0.8 * sum(counts) and exact > 0.3 * sum(counts) and not is_coloured(channels)
