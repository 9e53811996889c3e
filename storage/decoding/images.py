"""Photographs."""

from PIL import Image

from storage.decoding.levels import Bytes, split_alpha, to_array
from storage.decoding.loading import load_upright


def decode_image(data: bytes, *, at_least: int | None = None) -> Bytes:
    """The upright image as RGB uint8 (H, W, 3). What is transparent lies on white.

    For an image that will be shrunk anyway: with `at_least`, a large JPEG may come back smaller,
    which is several times as fast, but with no fewer pixels than that on its long side.
    """
    picture, alpha = split_alpha(load_upright(data, at_least=at_least))
    if alpha is not None:
        picture = Image.composite(picture, Image.new(picture.mode, picture.size, "white"), alpha)
    return to_array(picture if picture.mode == "RGB" else picture.convert("RGB"))
