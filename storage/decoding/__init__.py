"""Between the bytes of picture files and arrays."""

from storage.decoding.encode import encode_jpeg, encode_png
from storage.decoding.headers import MAX_PIXELS, picture_size
from storage.decoding.images import decode_image
from storage.decoding.maps import decode_map
from storage.decoding.masks import decode_mask

__all__ = [
    "MAX_PIXELS",
    "decode_image",
    "decode_map",
    "decode_mask",
    "encode_jpeg",
    "encode_png",
    "picture_size",
]
