"""Arrays to PNG, JPEG, WebP and AVIF files. They hold no metadata but the print resolution."""

import io
import re
import struct

import numpy as np
from isal.isal_zlib import compress, crc32
from PIL import ExifTags, Image

from storage.decoding.levels import Bytes
from storage.errors import BadInput
from storage.signature import PNG_SIGNATURE, SIGNATURE, padded

Dpi = tuple[float, float] | None

QUALITIES = {"jpeg": 90, "webp": 90, "avif": 80}
# AVIF allows more, but its usual decoder does not.
_LONGEST_SIDES = {"jpeg": 65_500, "webp": 16_383, "avif": 32_768}
_OPTIONS: dict[str, dict[str, object]] = {
    "jpeg": {},
    "webp": {"method": 3},
    # Shared chroma would tint an edge with the black of what is transparent.
    "avif": {"subsampling": "4:4:4", "speed": 8, "max_threads": 1},
}
_SEAL = re.compile(re.escape(SIGNATURE) + rb" ([0-9a-f]{8})")
_INCHES_PER_METRE = 1 / 0.0254
_PNG_COLOUR_TYPES = {(): 0, (3,): 2, (4,): 6}
_UP_FILTER = 2
_PNG_START = 33  # bytes up to the end of the header
_JPEG_COMMENT = b"\xff\xfe"
_JFIF_BYTES = 20  # the start mark and the JFIF segment, which must come first


def encode_picture(array: Bytes, kind: str, quality: int | None = None, dpi: Dpi = None) -> bytes:
    """A signed "png", "jpeg", "webp" or "avif" file of RGB, or for all but JPEG of RGBA."""
    if kind == "png":
        return encode_png(array, signed=True, dpi=dpi)
    if max(array.shape) > (most := _LONGEST_SIDES[kind]):
        raise BadInput(f"{kind} holds at most {most:,} pixels a side: export this picture as png")
    options = {**_OPTIONS[kind], "quality": quality or QUALITIES[kind]}
    if kind == "jpeg":
        return _signed(_saved(array, kind, dpi=dpi or (0, 0), **options), kind)
    # Any EXIF also gives a WebP the extended layout, in which chunks of our own may stand.
    exif, tag = Image.Exif(), ExifTags.Base
    exif[tag.Software] = "saliency"
    if dpi:
        exif.update({tag.XResolution: dpi[0], tag.YResolution: dpi[1], tag.ResolutionUnit: 2})
    return _signed(_saved(array, kind, exif=exif.tobytes(), **options), kind)


def is_unchanged(data: bytes) -> bool:
    """Whether this is a signed picture as it was written. Some editors keep the signature."""
    if data.startswith(b"\x89PNG"):
        return _is_unchanged_png(data)
    seal = _SEAL.search(data)
    return bool(seal and int(seal[1], 16) == crc32(data[: seal.start(1)] + data[seal.end(1) :]))


def encode_png(array: Bytes, *, signed: bool = False, dpi: Dpi = None) -> bytes:
    """A PNG of uint8 grey (H, W), RGB (H, W, 3) or RGBA (H, W, 4).

    Each row is stored as its difference from the one above, and deflated by ISA-L. That is several
    times as fast as the quickest settings of Pillow and OpenCV. A `signed` file names this
    program, as `storage.signature` describes.
    """
    colour_type = _PNG_COLOUR_TYPES.get(array.shape[2:])
    if array.dtype != np.uint8 or array.ndim < 2 or colour_type is None or not array.size:
        raise ValueError(f"Expected uint8 grey, RGB or RGBA, not {array.dtype} {array.shape}")
    height, width = array.shape[:2]
    rows = array.reshape(height, -1)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0] = _UP_FILTER
    filtered[0, 1:] = rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    header = _chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, 8, colour_type))
    start = b"\x89PNG\r\n\x1a\n" + header
    rest = _chunk(b"IDAT", compress(filtered.data, level=1)) + _chunk(b"IEND", b"")
    if dpi:
        per_metre = (round(each * _INCHES_PER_METRE) for each in dpi)
        rest = _chunk(b"pHYs", struct.pack(">IIB", *per_metre, 1)) + rest
    if not signed:
        return start + rest
    text = padded(_sealed(start + rest), len(start) + len(_chunk(b"tEXt", b"")) + len(rest))
    return start + _chunk(b"tEXt", text) + rest


def _is_unchanged_png(data: bytes) -> bool:
    end = _PNG_START + len(_chunk(b"tEXt", b"")) + int.from_bytes(data[_PNG_START : _PNG_START + 4])
    text, picture = data[_PNG_START:end], data[:_PNG_START] + data[end:]
    if text == _chunk(b"tEXt", PNG_SIGNATURE):  # version 0.1 wrote no checksum
        return is_our_png(picture)
    return _sealed(picture) in text


def is_our_png(data: bytes) -> bool:
    """Whether an unsigned PNG is encoded as ours are. No editor saves one that way."""
    try:
        return encode_png(np.asarray(Image.open(io.BytesIO(data)))) == data
    except (OSError, ValueError):
        return False


def _sealed(picture: bytes) -> bytes:
    return b"%s %08x" % (PNG_SIGNATURE, crc32(picture))


def _chunk(kind: bytes, body: bytes) -> bytes:
    return b"".join([len(body).to_bytes(4), kind, body, crc32(body, crc32(kind)).to_bytes(4)])


def encode_jpeg(array: Bytes, quality: int = 90) -> bytes:
    """A JPEG of uint8 grey (H, W) or RGB (H, W, 3), at a quality from 1 to 100."""
    return _saved(array, "jpeg", quality=quality)


def _saved(array: Bytes, kind: str, **options: object) -> bytes:
    Image.fromarray(array).save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def _signed(data: bytes, kind: str) -> bytes:
    """With a comment that holds the signature, and the checksum of all but that checksum."""
    header = 4 if kind == "jpeg" else 8
    text = padded(SIGNATURE + b" 00000000", len(data) + header, even=kind == "webp")
    if kind == "jpeg":
        before = data[:_JFIF_BYTES] + _JPEG_COMMENT + (len(text) + 2).to_bytes(2)
        after = data[_JFIF_BYTES:]
    elif kind == "webp":
        start = b"RIFF" + (len(data) + len(text)).to_bytes(4, "little")
        before, after = start + data[8:] + b"SLCY" + len(text).to_bytes(4, "little"), b""
    else:
        before, after = data + (len(text) + header).to_bytes(4) + b"free", b""
    start, _, padding = text.partition(b"00000000")
    checksum = b"%08x" % crc32(padding + after, crc32(before + start))
    return b"".join([before, start, checksum, padding, after])
