"""Windows of a photograph, at its own size or as thumbnails. Pictures are RGB or RGBA."""

import cv2
import numpy as np
from PIL import Image as Pillow

from saliency_tasks.arrays import Array, Image, resize
from saliency_tasks.boxes.subject import Box
from saliency_tasks.pictures.style import Colour

WHITE = (255, 255, 255)
LEAST_HALVED = 1.3  # a smaller reduction hardly aliases, and is sharper without halving
MOST_PIXELS = 240_000_000  # of a padded picture


def inside(picture: Array, box: Box, fill: tuple[int, ...]) -> Array:
    """What lies in a box, with `fill` where that reaches beyond the picture."""
    (height, width), (x0, y0, x1, y1) = picture.shape[:2], box
    part = picture[max(0, y0) : y1, max(0, x0) : x1]
    top, bottom, left, right = (max(0, side) for side in (-y0, y1 - height, -x0, x1 - width))
    if not (top or bottom or left or right):
        return part
    if (x1 - x0) * (y1 - y0) > MOST_PIXELS:
        raise ValueError(f"padded, the picture would be {x1 - x0} x {y1 - y0}, which is too large")
    return cv2.copyMakeBorder(part, top, bottom, left, right, cv2.BORDER_CONSTANT, value=fill)


def thumbnail(
    picture: Array, size: tuple[int, int], box: Box, shape: tuple[int, int], fill: tuple[int, ...]
) -> Array:
    """What lies in a box, resized to `shape`.

    The box is in pixels of the original's `size`, of which `picture` may be a reduced copy.
    """
    down, across = (
        _axis(start, end, whole, decoded, wanted)
        for start, end, whole, decoded, wanted in zip(
            (box.y0, box.x0), (box.y1, box.x1), size, picture.shape[:2], shape, strict=True
        )
    )
    (rows, top, height), (columns, left, width) = down, across
    part = resampled(picture[rows, columns], (height, width))
    return inside(part, Box(-left, -top, shape[1] - left, shape[0] - top), fill)


def _axis(start: int, end: int, whole: int, decoded: int, wanted: int) -> tuple[slice, int, int]:
    """Which decoded pixels to take, and their place and length in the thumbnail."""
    first, last, scale = max(0, start), min(whole, end), wanted / (end - start)
    length = max(1, round((last - first) * scale))
    taken = slice(first * decoded // whole, -(-last * decoded // whole))
    return taken, min(round((first - start) * scale), wanted - length), length


def resampled(picture: Array, shape: tuple[int, int]) -> Array:
    """Resized without aliasing, in a third of the time that OpenCV takes to reduce by area."""
    height, width = shape
    if picture.shape[2] == 4:  # Pillow weights colours by alpha, so that hidden ones stay hidden
        resized = Pillow.fromarray(picture).resize((width, height), Pillow.Resampling.BICUBIC)
        return np.asarray(resized)
    if picture.shape[0] < LEAST_HALVED * height or picture.shape[1] < LEAST_HALVED * width:
        return cv2.resize(picture, (width, height), interpolation=cv2.INTER_CUBIC)
    while min(picture.shape[0] / height, picture.shape[1] / width) >= 4:
        picture = _halved(picture)
    return _halved(resize(picture, (2 * height, 2 * width)))  # bilinear, which skips no pixel here


def _halved(picture: Array) -> Array:
    return cv2.resize(picture, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)


def flattened(rgba: Array, colour: Colour) -> Image:
    """Laid on a plain ground."""
    picture = Pillow.fromarray(rgba)
    ground = Pillow.new("RGB", picture.size, colour)
    ground.paste(picture, mask=picture)
    return np.asarray(ground)
