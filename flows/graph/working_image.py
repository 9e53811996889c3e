"""From an image file to what methods see. `detect` needs no more of this package."""

from saliency_tasks.arrays import WORKING_SIDE, Image, fitted_shape, shrink_to
from storage.decoding import decode_image


def working_image(
    data: bytes, size: tuple[int, int], resolution: int | None = WORKING_SIDE
) -> Image:
    """The image with a long side of at most `resolution`, given its upright (height, width)."""
    if resolution is None:
        return decode_image(data)
    # A large JPEG decodes several times as fast at a fraction of its size.
    return shrink_to(decode_image(data, at_least=2 * resolution), fitted_shape(size, resolution))
