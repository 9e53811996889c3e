"""Arrays to PNG and JPEG files."""

import io
import struct

import numpy as np
from isal.isal_zlib import compress, crc32
from PIL import Image

from storage.decoding.levels import Bytes

_PNG_COLOUR_TYPES = {(): 0, (3,): 2, (4,): 6}
_UP_FILTER = 2
_SIGNATURE = b"Software\0saliency"


def encode_png(array: Bytes, *, signed: bool = False) -> bytes:
    """A PNG of uint8 grey (H, W), RGB (H, W, 3) or RGBA (H, W, 4).

    Each row is stored as its difference from the one above, and deflated by ISA-L. That is several
    times as fast as the quickest settings of Pillow and OpenCV. A `signed` file names this
    program, for `is_signed_png`.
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
    chunks = {
        b"IHDR": struct.pack(">IIBBxxx", width, height, 8, colour_type),
        **({b"tEXt": _SIGNATURE} if signed else {}),
        b"IDAT": compress(filtered.data, level=1),
        b"IEND": b"",
    }
    parts = [b"\x89PNG\r\n\x1a\n"]
    for kind, body in chunks.items():
        parts += [len(body).to_bytes(4), kind, body, crc32(body, crc32(kind)).to_bytes(4)]
    return b"".join(parts)


def is_signed_png(data: bytes) -> bool:
    return b"tEXt" + _SIGNATURE in data[:64]


def encode_jpeg(array: Bytes, quality: int = 90) -> bytes:
    """A JPEG of uint8 grey (H, W) or RGB (H, W, 3), at a quality from 1 to 100."""
    file = io.BytesIO()
    Image.fromarray(array).save(file, "JPEG", quality=quality)
    return file.getvalue()
