"""Arrays to PNG and JPEG files."""

import io
import struct

import numpy as np
from isal.isal_zlib import compress, crc32
from PIL import Image

from storage.decoding.levels import Bytes
from storage.signature import JPEG_SIGNATURE, PNG_SIGNATURE, padded

_PNG_COLOUR_TYPES = {(): 0, (3,): 2, (4,): 6}
_UP_FILTER = 2
_PNG_START = 33  # bytes up to the end of the header
_JPEG_COMMENT = b"\xff\xfe"
_JFIF_BYTES = 20  # the start mark and the JFIF segment, which must come first


def encode_png(array: Bytes, *, signed: bool = False) -> bytes:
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
    if not signed:
        return start + rest
    text = padded(_sealed(start + rest), len(start) + len(_chunk(b"tEXt", b"")) + len(rest))
    return start + _chunk(b"tEXt", text) + rest


def is_unchanged_png(data: bytes) -> bool:
    """Whether this is a signed PNG as it was written. Some editors keep the signature."""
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


def encode_jpeg(array: Bytes, quality: int = 90, *, signed: bool = False) -> bytes:
    """A JPEG of uint8 grey (H, W) or RGB (H, W, 3), at a quality from 1 to 100."""
    file = io.BytesIO()
    Image.fromarray(array).save(file, "JPEG", quality=quality)
    data = file.getvalue()
    if not signed:
        return data
    text = padded(JPEG_SIGNATURE, len(data) + len(_JPEG_COMMENT) + 2)
    comment = _JPEG_COMMENT + (len(text) + 2).to_bytes(2) + text
    return data[:_JFIF_BYTES] + comment + data[_JFIF_BYTES:]
