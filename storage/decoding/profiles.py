"""Colour profiles. Whatever a photograph was saved in, its pixels come out as sRGB."""

import io
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageCms

_MODES = {"GRAY": "L", "RGB ": "RGB", "CMYK": "CMYK"}  # by a profile's colour space
_SPACE = slice(16, 20)  # of its header
_ROUNDING = 1  # level by which the many editions of sRGB's profile differ


class Conversion(NamedTuple):
    mode: str  # of the pictures that it takes
    apply: Callable[[Image.Image], Image.Image]


def in_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """An L, RGB or CMYK picture as RGB. As in browsers, a profile that is unfit is ignored."""
    if conversion := to_srgb(profile):
        if conversion.mode == picture.mode:
            return conversion.apply(picture)
        # Pillow has made RGB of grey with alpha, or grey of a palette.
        if "CMYK" not in (conversion.mode, picture.mode) and _is_grey(picture):
            return conversion.apply(picture.convert(conversion.mode))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@lru_cache(maxsize=16)
def to_srgb(profile: bytes | None) -> Conversion | None:
    """None if there is nothing to do, as for the sRGB profile that most photographs have."""
    if not isinstance(profile, bytes):
        return None
    if not (mode := _MODES.get(profile[_SPACE].decode("latin-1"))):
        return None
    try:
        apply = _grey_table(profile) if mode == "L" else _transform(profile, mode).apply
    except ImageCms.PyCMSError:
        return None
    cube = (np.indices((6, 6, 6), np.uint8) * 51).reshape(3, 1, -1).T
    colours = Image.fromarray(cube).convert(mode)
    change = np.asarray(apply(colours), int) - np.asarray(colours.convert("RGB"))
    return Conversion(mode, apply) if np.abs(change).max() > _ROUNDING else None


def _transform(profile: bytes, mode: str, **options: Any) -> ImageCms.ImageCmsTransform:
    srgb = ImageCms.createProfile("sRGB")
    return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", **options)  # type: ignore[arg-type]


def _grey_table(profile: bytes) -> Callable[[Image.Image], Image.Image]:
    """Left to optimise, Little CMS interpolates between few greys, and misses dark ones."""
    exact = _transform(profile, "L", flags=ImageCms.Flags.NOOPTIMIZE)
    greys = Image.frombytes("L", (256, 1), bytes(range(256)))
    table = np.asarray(exact.apply(greys))[0].T.ravel().tolist()
    return lambda picture: picture.convert("RGB").point(table)


def _is_grey(picture: Image.Image) -> bool:
    return len({band.tobytes() for band in picture.split()}) == 1
