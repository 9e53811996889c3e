"""Colour profiles. Whatever a photograph was saved in, its pixels come out as sRGB."""

import io
from functools import lru_cache

import numpy as np
from PIL import Image, ImageCms

_MODES = {"GRAY": "L", "RGB ": "RGB", "CMYK": "CMYK"}  # by a profile's colour space
_SPACE = slice(16, 20)  # of its header
_ROUNDING = 1  # level by which the many editions of sRGB's profile differ


def in_srgb(picture: Image.Image, profile: bytes | None) -> Image.Image:
    """An L, RGB or CMYK picture as RGB. As in browsers, a profile that is unfit is ignored."""
    if transform := to_srgb(profile):
        if transform.input_mode == picture.mode:
            return transform.apply(picture)
        # Pillow has made RGB of grey with alpha, or grey of a palette.
        if "CMYK" not in (transform.input_mode, picture.mode) and _is_grey(picture):
            return transform.apply(picture.convert(transform.input_mode))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


@lru_cache(maxsize=16)
def to_srgb(profile: bytes | None) -> ImageCms.ImageCmsTransform | None:
    """None if there is nothing to do, as for the sRGB profile that most photographs have."""
    if not isinstance(profile, bytes):
        return None
    if not (mode := _MODES.get(profile[_SPACE].decode("latin-1"))):
        return None
    try:
        srgb = ImageCms.createProfile("sRGB")
        transform = ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB")  # type: ignore[arg-type]
    except ImageCms.PyCMSError:
        return None
    cube = (np.indices((6, 6, 6), np.uint8) * 51).reshape(3, 1, -1).T
    colours = Image.fromarray(cube).convert(mode)
    change = np.asarray(transform.apply(colours), int) - np.asarray(colours.convert("RGB"))
    return transform if np.abs(change).max() > _ROUNDING else None


def _is_grey(picture: Image.Image) -> bool:
    return len({band.tobytes() for band in picture.split()}) == 1
