"""Decoding a picture's pixels, and noticing the damage that Pillow passes over."""

import io
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile

from storage.decoding.headers import (
    TURNS,
    decoder_errors,
    open_picture,
    orientation,
    print_resolution,
)
from storage.decoding.levels import Bytes, to_levels
from storage.errors import BadInput

_JPEG_END = b"\xff\xd9"
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2
_TWELVE_BITS = 15  # the most that they reach in the high byte

Levels = Callable[[Any], Bytes]


def load_upright(
    data: bytes, *, at_least: int | None = None, levels: Levels = to_levels
) -> Image.Image:
    """The first frame of a file, in a mode of 8 bits and turned as its EXIF data says.

    `levels` reduces deeper values. The picture's `info` has the `print_resolution` as "dpi".
    """
    with decoder_errors():
        picture: Any = open_picture(data)
        turn, dpi = TURNS.get(orientation(picture)), print_resolution(picture)
        has_deep_colour = is_deep(picture) and picture.mode in ("RGB", "RGBA")
        if picture.format == "JPEG":
            _load_jpeg(picture, data, at_least)
        elif picture.format == "PNG":
            PngImageFile(io.BytesIO(data)).verify()  # loading ignores the pixels' checksums
        picture.load()
        if picture.mode.startswith(("I", "F")):
            picture = _in_eight_bits(picture, np.asarray(picture)[..., None], levels)
        elif has_deep_colour and _needs_low_bytes(picture):
            picture = _in_eight_bits(picture, _deep_colour(data), levels)
        picture.info["dpi"] = dpi
        return picture if turn is None else picture.transpose(turn)


def _load_jpeg(picture: Any, data: bytes, at_least: int | None) -> None:
    # A download that stopped in a preallocated file ends in zeros, which decode as pixels.
    header_end = picture.fp.tell()
    if data.rfind(_JPEG_END, header_end) < 0:
        raise EOFError("its end is missing")
    _reduce(picture, at_least)
    # If a file was cut and then given an end mark, as repair tools do, libjpeg silently fills
    # the rest with mid-grey. Only such a file decodes differently once bytes are added to it.
    corner = picture.getpixel((picture.width - 1, picture.height - 1))
    if set(corner if isinstance(corner, tuple) else [corner]) <= {127, 128}:
        end = data.index(_JPEG_END, header_end)
        padded = open_picture(data[:end] + bytes(range(255)) + _JPEG_END)
        _reduce(padded, at_least)
        if padded.tobytes() != picture.tobytes():
            raise EOFError("its last rows are missing")


def _reduce(jpeg: Image.Image, at_least: int | None) -> None:
    """Makes the decoder give 1/2, 1/4 or 1/8 of the size, if the long side stays `at_least`."""
    if at_least and (long_side := max(jpeg.size)) >= 2 * at_least:
        width, height = (max(1, side * at_least // long_side) for side in jpeg.size)
        jpeg.draft(None, (width, height))


def is_deep(picture: Any) -> bool:
    """Whether a picture that is not yet loaded has 16 bits a channel."""
    if picture.format == "PNG":
        return ";16" in str(picture.tile[0].args)
    return picture.format == "TIFF" and _is_deep_tiff(picture)


def _is_deep_tiff(tiff: Any) -> bool:
    """Refuses the two forms with 16 bits that Pillow misreads."""
    tag = tiff.tag_v2.get
    if tag(ExifTags.Base.BitsPerSample, (1,))[0] != 16:
        return False
    is_planar = tag(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES
    if tag(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO or (
        is_planar and tiff.info["compression"] == "raw" and len(tiff.getbands()) > 1
    ):
        raise BadInput("The 16-bit TIFF has separate planes or inverted tones: save it as a PNG")
    return True


def _needs_low_bytes(picture: Any) -> bool:
    """Pillow keeps only the high bytes of 16-bit colour.

    Those are nearly zero in a mask of 0/1 or a photograph of 12 bits, and do not tell which
    pixels have the colour that a PNG names as transparent.
    """
    peaks = [high for _, high in picture.getextrema()]
    return max(peaks[:3]) <= _TWELVE_BITS or peaks[3:] == [0] or "transparency" in picture.info


def _deep_colour(data: bytes) -> Any:
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise EOFError("its 16-bit values cannot be read")
    return np.dstack([pixels[..., 2::-1], pixels[..., 3:]])


def _in_eight_bits(picture: Image.Image, values: Any, levels: Levels) -> Image.Image:
    """`values` are the picture's own, as (H, W, channels)."""
    colour, alpha = values[..., :3], values[..., 3:]
    if (transparent := picture.info.get("transparency")) is not None:
        alpha = (colour != transparent).any(axis=2, keepdims=True)
    reduced = np.dstack([levels(part) for part in (colour, alpha) if part.size])
    result = Image.fromarray(reduced[..., 0] if reduced.shape[2] == 1 else reduced)
    result.info["icc_profile"] = picture.info.get("icc_profile")
    return result
