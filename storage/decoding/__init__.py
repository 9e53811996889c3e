"""Between the bytes of picture files and arrays."""

from storage.decoding.decode import decode_image, decode_map, decode_mask
from storage.decoding.encode import encode_jpeg, encode_png
from storage.decoding.headers import MAX_PIXELS, picture_size

__all__ = [
    "MAX_PIXELS",
    "decode_image",
    "decode_map",
    "decode_mask",
    "encode_jpeg",
    "encode_png",
    "picture_size",
]
