"""Opening a picture file: its format, its size, its orientation and whether it is whole."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image

from storage.decoding import npy
from storage.decoding.levels import to_levels
from storage.errors import BadInput

MAX_PIXELS = 120_000_000
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is lower, and can only be set for the process
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_JPEG_END = b"\xff\xd9"
_END_MARKS = {"JPEG": _JPEG_END, "MPO": _JPEG_END, "PNG": b"IEND\xaeB`\x82"}
_ORIENTATION_TAG = 0x0112
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels: scale it down"


def picture_size(data: bytes) -> tuple[int, int]:
    """(height, width) of the upright image, mask or .npy map, from its header alone."""
    if npy.is_npy(data):
        return _within_limit(*npy.size(data))
    with _decoder_errors():
        picture = _open(data)
        width, height = picture.size
        return (width, height) if _orientation(picture) >= 5 else (height, width)


def load_upright(data: bytes, *, at_least: int | None = None) -> Image.Image:
    """The first frame of a file, decoded in its own mode and turned as its EXIF data says."""
    with _decoder_errors():
        stream = io.BytesIO(data)
        picture: Any = _open(data, stream)
        _reduce(picture, at_least)
        orientation, header_end = _orientation(picture), stream.tell()
        end_mark = _END_MARKS.get(picture.format or "", b"")
        # A download that stopped in a preallocated file ends in zeros, which decode as pixels.
        if end_mark and data.rfind(end_mark, header_end) < 0:
            raise EOFError("its end is missing")
        is_deep = picture.format in ("PNG", "TIFF") and ";16" in str(picture.tile)
        picture.load()
        if is_deep and picture.mode in ("RGB", "RGBA") and _is_blank(picture):
            picture = _from_all_bits(data)
        if end_mark == _JPEG_END and _ends_early(picture, data, header_end, at_least):
            raise EOFError("its last rows are missing")
        return picture.transpose(_TURNS[orientation]) if orientation in _TURNS else picture


def _open(data: bytes, stream: io.BytesIO | None = None) -> Image.Image:
    stream = stream or io.BytesIO(data)
    is_heic = data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS
    try:
        picture = _open_heic(stream) if is_heic else Image.open(stream, formats=_FORMATS)
    except Image.UnidentifiedImageError:
        raise BadInput(_unknown(data)) from None
    _within_limit(picture.height, picture.width)
    return picture


def _open_heic(stream: io.BytesIO) -> Image.Image:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise BadInput('HEIC needs an extra: in the checkout, pip install ".[heic]"') from None
    return HeifImageFile(stream)


def _is_blank(picture: Image.Image) -> bool:
    """Whether a picture is wholly black, or wholly transparent."""
    has_colour = picture.convert("RGB").getbbox()
    return not (has_colour and picture.getbbox())


def _from_all_bits(data: bytes) -> Image.Image:
    """Of 16-bit colour Pillow keeps the high bytes, which are zero in a mask of 0/1 or 0/255."""
    import cv2

    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)
    if pixels is None:
        raise EOFError("its 16-bit values cannot be read")
    parts = pixels[..., 2::-1], pixels[..., 3:]
    return Image.fromarray(np.dstack([to_levels(part) for part in parts if part.size]))


def _unknown(data: bytes) -> str:
    if not data:
        return "The file is empty"
    if data.startswith(b"version https://git-lfs"):
        return "The file is a Git LFS pointer: run `git lfs pull`"
    return "The file is not a JPEG, PNG, TIFF, BMP, WebP, GIF or HEIC, or its header is damaged"


def _within_limit(height: int, width: int) -> tuple[int, int]:
    if height * width > MAX_PIXELS:
        raise BadInput(f"The picture is {width} x {height}, {_TOO_LARGE}")
    return height, width


def _reduce(picture: Image.Image, at_least: int | None) -> None:
    """Has a JPEG decoded at 1/2, 1/4 or 1/8 of its size, if its long side stays `at_least`."""
    if at_least and picture.format in ("JPEG", "MPO"):
        long_side = max(picture.size)
        width, height = (max(1, side * at_least // long_side) for side in picture.size)
        picture.draft(None, (width, height))


def _orientation(picture: Image.Image) -> int:
    """The EXIF orientation that is left to apply. The TIFF and HEIC decoders apply their own."""
    if picture.format in ("TIFF", "HEIF") or "exif" not in picture.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(picture.info["exif"])
        orientation = exif.get(_ORIENTATION_TAG, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show such a picture as it is stored
        return 1
    return orientation if orientation in _TURNS else 1


def _ends_early(picture: Image.Image, data: bytes, header_end: int, at_least: int | None) -> bool:
    """Whether a JPEG was cut and then closed with an end mark, as repair tools do.

    libjpeg fills the rest with mid-grey and reports nothing. To tell that from a picture that
    really ends in grey, bytes are added before the mark: a whole picture does not use them.
    """
    corner = picture.getpixel((picture.width - 1, picture.height - 1))
    if not set(corner if isinstance(corner, tuple) else [corner]) <= {127, 128}:
        return False
    end = data.index(_JPEG_END, header_end)
    padded = _open(data[:end] + bytes(range(255)) + _JPEG_END)
    _reduce(padded, at_least)
    return padded.tobytes() != picture.tobytes()


@contextmanager
def _decoder_errors() -> Iterator[None]:
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadInput(f"The picture is {_TOO_LARGE}") from None
    except Exception as error:  # decoders raise errors of every kind on damaged data
        cause = str(error).strip().partition("\n")[0].partition(" (")[0]
        raise BadInput(f"The file is truncated or damaged ({cause})") from error
