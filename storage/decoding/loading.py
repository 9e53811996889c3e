"""Decoding a picture's pixels, and noticing the damage that Pillow passes over."""

import io
from typing import Any

import numpy as np
from PIL import ExifTags, Image
from PIL.PngImagePlugin import PngImageFile

from storage.decoding.headers import TURNS, decoder_errors, open_picture, orientation
from storage.decoding.levels import to_levels
from storage.errors import BadInput

_JPEG_END = b"\xff\xd9"
_WHITE_IS_ZERO, _SEPARATE_PLANES = 0, 2


def load_upright(data: bytes, *, at_least: int | None = None) -> Image.Image:
    """The first frame of a file, decoded in its own mode and turned as its EXIF data says."""
    with decoder_errors():
        picture = open_picture(data)
        turn = TURNS.get(orientation(picture))
        if picture.format == "JPEG":
            _load_jpeg(picture, data, at_least)
        elif picture.format == "PNG":
            PngImageFile(io.BytesIO(data)).verify()  # loading ignores the pixels' checksums
            picture = _load(picture, data, is_deep=";16" in str(picture.tile[0].args))
        elif picture.format == "TIFF":
            picture = _load(picture, data, is_deep=_is_deep_tiff(picture))
        else:
            picture.load()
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


def _is_deep_tiff(tiff: Any) -> bool:
    """Whether it has 16 bits a channel. Refuses the two such forms that Pillow misreads."""
    tag = tiff.tag_v2.get
    if tag(ExifTags.Base.BitsPerSample, (1,))[0] != 16:
        return False
    is_planar = tag(ExifTags.Base.PlanarConfiguration) == _SEPARATE_PLANES
    if tag(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO or (
        is_planar and tiff.info["compression"] == "raw" and len(tiff.getbands()) > 1
    ):
        raise BadInput("The 16-bit TIFF has separate planes or inverted tones: save it as a PNG")
    return True


def _load(picture: Any, data: bytes, *, is_deep: bool) -> Any:
    """Of 16-bit colour Pillow keeps the high bytes, which are zero in a mask of 0/1 or 0/255."""
    picture.load()
    if not (is_deep and picture.mode in ("RGB", "RGBA") and _is_blank(picture)):
        return picture
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise EOFError("its 16-bit values cannot be read")
    parts = pixels[..., 2::-1], pixels[..., 3:]
    return Image.fromarray(np.dstack([to_levels(part) for part in parts if part.size]))


def _is_blank(picture: Image.Image) -> bool:
    """Whether a picture is wholly black, or wholly transparent."""
    has_colour = picture.convert("RGB").getbbox()
    return not (has_colour and picture.getbbox())
