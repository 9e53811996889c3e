"""From an image file to what methods see."""

from saliency_tasks.arrays import WORKING_SIDE, Image, fitted_shape, shrink_to
from storage.decoding import decode_image


def working_image(data: bytes, size: tuple[int, int]) -> Image:
    """The image at the working size, given its upright (height, width)."""
    # A large JPEG decodes several times as fast at a fraction of its size.
    pixels = decode_image(data, at_least=2 * WORKING_SIDE)
    return shrink_to(pixels, fitted_shape(size, WORKING_SIDE))
