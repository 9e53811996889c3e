"""What a picture file's header says: its format, its size and its orientation."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from PIL import ExifTags, Image, PngImagePlugin
from PIL.AvifImagePlugin import AvifImageFile
from PIL.ImageFile import ImageFile
from PIL.JpegImagePlugin import JpegImageFile

from storage.decoding import npy
from storage.errors import BadInput

MAX_PIXELS = 120_000_000
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}

# Pillow's own limits are lower, and can only be set for the whole process.
if Image.MAX_IMAGE_PIXELS:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY  # editors leave megabytes of XMP

_OTHER_FORMATS = ("PNG", "BMP", "GIF", "TIFF", "WEBP")
_HEIC_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_AVIF_BRANDS = (b"avif", b"avis")
_PER_INCH = {2: 1, 3: 2.54}  # by EXIF's unit: the inch and the centimetre
_MOST_DPI = 0xFFFF
_TOO_LARGE = f"over the limit of {MAX_PIXELS // 10**6} megapixels: scale it down"


def picture_size(data: bytes) -> tuple[int, int]:
    """(height, width) of the upright image, mask or .npy map, from its header alone."""
    if npy.is_npy(data):
        return _within_limit(*npy.size(data))
    with decoder_errors():
        picture = open_picture(data)
        width, height = picture.size
        return (width, height) if orientation(picture) >= 5 else (height, width)


def open_picture(data: bytes) -> ImageFile:
    """The picture, not yet decoded."""
    stream, brands = io.BytesIO(data), _brands(data)
    picture: ImageFile
    if data.startswith(b"\xff\xd8\xff"):
        picture = JpegImageFile(stream)  # `Image.open` rewinds one that has further pictures
    elif any(brand in _AVIF_BRANDS for brand in brands):
        picture = AvifImageFile(stream)
    elif brands and brands[0] in _HEIC_BRANDS:
        picture = _open_heic(stream)
    else:
        try:
            picture = Image.open(stream, formats=_OTHER_FORMATS)
        except Image.UnidentifiedImageError:
            raise BadInput(_why_unknown(data)) from None
    _within_limit(picture.height, picture.width)
    return picture


def orientation(picture: Image.Image) -> int:
    """The EXIF orientation that is left to apply. The TIFF and HEIC decoders apply their own."""
    found = _exif(picture).get(ExifTags.Base.Orientation, 1)
    return int(found) if found in TURNS and picture.format not in ("TIFF", "HEIF") else 1


def print_resolution(picture: Any) -> tuple[float, float] | None:
    """Dots per inch across and down the upright picture, if its file states them."""
    is_tiff = picture.format == "TIFF"
    tags, tag = picture.tag_v2 if is_tiff else _exif(picture), ExifTags.Base
    # Where a TIFF or JPEG states none, Pillow makes one up.
    is_made_up = is_tiff or (picture.format == "JPEG" and not picture.info.get("jfif_unit"))
    try:
        if is_made_up or not (dpi := picture.info.get("dpi")):
            scale = _PER_INCH[tags.get(tag.ResolutionUnit, 2)]
            dpi = scale * tags[tag.XResolution], scale * tags[tag.YResolution]
        across, down = map(float, dpi)
    except (KeyError, TypeError, ValueError, ZeroDivisionError):
        return None
    if not (1 <= across <= _MOST_DPI and 1 <= down <= _MOST_DPI):
        return None
    return (down, across) if tags.get(tag.Orientation) in (5, 6, 7, 8) else (across, down)


def _exif(picture: Image.Image) -> dict[int, Any]:
    """Only the tags that we use."""
    exif, tag = Image.Exif(), ExifTags.Base
    used = tag.Orientation, tag.XResolution, tag.YResolution, tag.ResolutionUnit
    try:
        exif.load(picture.info.get("exif") or b"")
        return {key: exif[key] for key in used if key in exif}
    except (SyntaxError, ValueError, struct.error):  # viewers show such a picture as it is stored
        return {}


@contextmanager
def decoder_errors() -> Iterator[None]:
    try:
        yield
    except (BadInput, MemoryError):
        raise
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise BadInput(f"The picture is {_TOO_LARGE}") from None
    except Exception as error:  # decoders raise errors of every kind on damaged data
        cause = str(error).strip().partition("\n")[0].partition(" (")[0]
        raise BadInput(f"The file is truncated or damaged ({cause})") from error


def _brands(data: bytes) -> list[bytes]:
    """Of a file of the kind that AVIF and HEIC share: the main one, and those that it also fits."""
    end = min(int.from_bytes(data[:4]), 256) if data[4:8] == b"ftyp" else 0
    return [data[at : at + 4] for at in range(8, end, 4)]


def _open_heic(stream: io.BytesIO) -> ImageFile:
    try:
        from pillow_heif import HeifImageFile
    except ImportError:
        raise BadInput('HEIC needs an extra: in the checkout, pip install ".[heic]"') from None
    return HeifImageFile(stream)


def _why_unknown(data: bytes) -> str:
    if not data:
        return "The file is empty"
    if data.startswith(b"version https://git-lfs"):
        return "The file is a Git LFS pointer: run `git lfs pull`"
    if data.startswith((b"II*\0", b"MM\0*")):
        return "The TIFF is damaged, or has 64-bit values or floats in colour: save it as a PNG"
    return (
        "The file is not a JPEG, PNG, TIFF, BMP, WebP, AVIF, GIF or HEIC, or its header is damaged"
    )


def _within_limit(height: int, width: int) -> tuple[int, int]:
    if height * width > MAX_PIXELS:
        raise BadInput(f"The picture is {width} x {height}, {_TOO_LARGE}")
    return height, width
