"""Photographs."""

from PIL import Image

from storage.decoding.files import load_upright
from storage.decoding.levels import Bytes, split_alpha, to_array


def decode_image(data: bytes) -> Bytes:
    """The upright image as RGB uint8 (H, W, 3). What is transparent lies on white."""
    picture, alpha = split_alpha(load_upright(data))
    if alpha is not None:
        picture = Image.composite(picture, Image.new(picture.mode, picture.size, "white"), alpha)
    return to_array(picture if picture.mode == "RGB" else picture.convert("RGB"))
