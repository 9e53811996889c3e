"""The colours on either side of an object's edge, and the edge's own colour without the ground."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, read_only, shrink_to
from saliency_tasks.kernel import reordering_kernel

CELL = 4  # pixels a side for each pair of local colours

Colours = tuple[Array, Array]
Between = tuple[int, int, np.float32]

_NEIGHBOURS = np.ones((3, 3), np.uint8)
_SHARES = np.arange(256, dtype=np.float32) / 255
_SURE, _LIKELY = _SHARES**32, 0.2 * _SHARES**32 + 1e-6 * _SHARES
_BORROWED = 0.1  # the weight of what a coarser level of the pyramid says


def in_cells(array: Array) -> Array:
    height, width = array.shape[:2]
    if height % CELL == width % CELL == 0:  # halving is OpenCV's fast path
        array = shrink_to(array, (height // 2, width // 2))
    return shrink_to(array, (-(-height // CELL), -(-width // CELL)))


def local_colours(image: Image, alpha: Map) -> Colours:
    """The nearby colour of the object, and that of the ground, from both `in_cells`.

    Each is float32 (H, W, 4): RGB in levels times a weight, and that weight.
    """
    pixels = cv2.cvtColor(image, cv2.COLOR_RGB2RGBA).astype(np.float32)
    return _spread(pixels, alpha), _spread(pixels, ~alpha)


def _spread(pixels: Array, share: Map) -> Array:
    """Carry colours from where `share` is surely full to everywhere, by pull and push."""
    weights = cv2.LUT(cv2.erode(share, _NEIGHBOURS), _SURE) + cv2.LUT(share, _LIKELY)
    levels = [_weighted(pixels, weights)]
    while max(levels[-1].shape[:2]) > 1:
        levels.append(cv2.pyrDown(levels[-1]))
    total = levels.pop()
    while levels:
        finer = levels.pop()
        coarser = cv2.pyrUp(total, dstsize=finer.shape[1::-1])
        total = cv2.scaleAdd(coarser, _BORROWED, finer, dst=finer)
    return total


@reordering_kernel
def _weighted(pixels: Array, weights: Array) -> Array:
    out = np.empty_like(pixels)
    for y in range(pixels.shape[0]):
        for x in range(pixels.shape[1]):
            weight = weights[y, x] + np.float32(1e-12)
            for channel in range(3):
                out[y, x, channel] = weight * pixels[y, x, channel]
            out[y, x, 3] = weight
    return out


@reordering_kernel
def between(place: float, cells: int, pixels: int) -> Between:
    """The two cells around a pixel along one axis, and how far it lies towards the second."""
    at = min(max((place + 0.5) * cells / pixels - 0.5, 0.0), cells - 1.0)
    return int(at), min(int(at) + 1, cells - 1), np.float32(at - int(at))


@reordering_kernel
def colour_at(colours: Array, rows: Between, columns: Between) -> tuple[np.float32, ...]:
    """One of `local_colours`, at the rows and columns that `between` gave."""
    (top, bottom, down), (left, right, across) = rows, columns
    one = np.float32(1)
    a, b = (one - down) * (one - across), (one - down) * across
    c, d = down * (one - across), down * across

    def mixed(channel: int) -> np.float32:
        upper = a * colours[top, left, channel] + b * colours[top, right, channel]
        return upper + c * colours[bottom, left, channel] + d * colours[bottom, right, channel]

    scale = one / mixed(3)
    return mixed(0) * scale, mixed(1) * scale, mixed(2) * scale


def without_ground(image: Image, alpha: Map, colours: Colours | None = None) -> Array:
    """RGBA uint8 in which nothing of the ground remains: what is transparent is black.

    A pixel of the edge is a mix of the object and the ground. Of the pairs of colours that give
    this mix, it takes the one nearest to the local colours.
    """
    rgba = np.zeros((*alpha.shape, 4), np.uint8)
    colours = colours or local_colours(in_cells(image), in_cells(alpha))
    _unmix(read_only(image), read_only(alpha), *colours, rgba)
    return rgba


@reordering_kernel
def _unmix(image: Image, alpha: Map, objects: Array, grounds: Array, rgba: Array) -> None:
    height, width = alpha.shape
    for y in range(height):
        levels, colours, packed = alpha[y], image[y].ravel(), rgba[y].ravel().view(np.uint32)
        is_shown, is_mixed = False, False
        for x in range(width):  # these two loops have no branch, so that they vectorise
            is_shown |= levels[x] != 0
            is_mixed |= (levels[x] != 0) & (levels[x] != 255)
        for x in range(width if is_shown else 0):
            red, green, blue = colours[3 * x], colours[3 * x + 1], colours[3 * x + 2]
            packed[x] = (red | green << 8 | blue << 16 | levels[x] << 24) * (levels[x] != 0)
        rows = between(y, objects.shape[0], height)
        for x in range(width if is_mixed else 0):
            level = alpha[y, x]
            if level == 0 or level == 255:
                continue
            columns = between(x, objects.shape[1], width)
            front, back = colour_at(objects, rows, columns), colour_at(grounds, rows, columns)
            share = level / 255
            gain = share / (share**2 + (1 - share) ** 2)
            for channel in range(3):
                rest = image[y, x, channel] - share * front[channel] - (1 - share) * back[channel]
                rgba[y, x, channel] = min(max(front[channel] + gain * rest + 0.5, 0), 255)
