"""What a picture file's header says: its format, its size and its orientation."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager

from PIL import ExifTags, Image, PngImagePlugin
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
    stream = io.BytesIO(data)
    picture: ImageFile
    if data.startswith(b"\xff\xd8\xff"):
        picture = JpegImageFile(stream)  # `Image.open` rewinds one that has further pictures
    elif data[4:8] == b"ftyp" and data[8:12] in _HEIC_BRANDS:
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
    if picture.format in ("TIFF", "HEIF") or "exif" not in picture.info:
        return 1
    exif = Image.Exif()
    try:
        exif.load(picture.info["exif"])
        found = exif.get(ExifTags.Base.Orientation, 1)
    except (SyntaxError, ValueError, struct.error):  # viewers show such a picture as it is stored
        return 1
    return found if found in TURNS else 1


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
    return "The file is not a JPEG, PNG, TIFF, BMP, WebP, GIF or HEIC, or its header is damaged"


def _within_limit(height: int, width: int) -> tuple[int, int]:
    if height * width > MAX_PIXELS:
        raise BadInput(f"The picture is {width} x {height}, {_TOO_LARGE}")
    return height, width
