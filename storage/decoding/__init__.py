"""Between the bytes of picture files and arrays."""

from storage.decoding.decode import Photo, decode_image, decode_map, decode_mask, decode_photo
from storage.decoding.encode import encode_jpeg, encode_picture, encode_png
from storage.decoding.headers import MAX_PIXELS, picture_size

__all__ = [
    "MAX_PIXELS",
    "Photo",
    "decode_image",
    "decode_map",
    "decode_mask",
    "decode_photo",
    "encode_jpeg",
    "encode_picture",
    "encode_png",
    "picture_size",
]
