"""What stands out in a map, and how far to trust that."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Map, Mask, shrink

LEAST_PART = 0.1  # of the largest part's area; anything smaller is a speck
LEAST_CONTRAST = 0.125 * 255
SURE, POSSIBLE = 250, 5  # levels
USUAL_WIDTH, WIDTH_POWER = 4, 0.4  # of the band of doubt, in pixels; fitted on DUTS-TR


class Box(NamedTuple):
    """Pixel bounds as Pillow's `crop` takes them: the box is `image[y0:y1, x0:x1]`."""

    x0: int
    y0: int
    x1: int
    y1: int


class Subject:
    """The salient object of an image of `size` (height, width), whatever the size of its map.

    Attributes:
        saliency: The map, reduced to the working size. `mask` has that size too.
        box: In pixels of the image. With no object, the whole image stands in for it.
    """

    def __init__(self, saliency: Map, size: tuple[int, ...]) -> None:
        self.height, self.width = size[:2]
        self.saliency = shrink(saliency)
        self.mask = object_mask(self.saliency)
        self.found = bool(self.mask.any())
        covered = self.mask if self.found else ~self.mask
        x0, x1 = _span(covered.max(axis=0), self.width)
        y0, y1 = _span(covered.max(axis=1), self.height)
        self.box = Box(x0, y0, x1, y1)

    @property
    def confidence(self) -> float:
        """Of the pixels that may be the object, the share that surely are. 0 with no object.

        Any outline has a thin band of doubt, so doubt counts for more the wider it lies.
        """
        if not self.found:
            return 0.0
        sure = np.count_nonzero(self.saliency >= max(SURE, self.saliency.max()))
        possible, mask = np.count_nonzero(self.saliency > POSSIBLE), self.mask.view(np.uint8)
        outline = np.count_nonzero(cv2.dilate(mask, np.ones((3, 3), np.uint8)) != mask)
        width = (possible - sure) / outline
        return float((sure / possible) ** ((width / USUAL_WIDTH) ** WIDTH_POWER))

    @property
    def area(self) -> float:
        """The object's share of the image."""
        return float(np.count_nonzero(self.mask) / self.mask.size)

    def kept(self, box: Box) -> float:
        """The share of the object that lies inside a box. 0 with no object."""
        if not self.found:
            return 0.0
        rows = _overlaps(box.y0, box.y1, self.height, self.mask.shape[0])
        columns = _overlaps(box.x0, box.x1, self.width, self.mask.shape[1])
        inside = rows @ self.mask.astype(np.float32) @ columns
        return min(1.0, float(inside / np.count_nonzero(self.mask)))


def object_mask(saliency: Map) -> Mask:
    """The parts above Otsu's threshold, less specks. Empty where nothing stands out.

    Stretching gives even noise the full range. So the parts stand out only if they are still
    brighter than the rest after a blur over a quarter of their area. That levels noise, texture
    and a map that is bright nearly all over, but not an object, however small.
    """
    _, bright = cv2.threshold(saliency, 0, 1, cv2.THRESH_OTSU)
    if bright.all() or not bright.any():
        return np.zeros(saliency.shape, bool)
    mask = bright.astype(bool)
    count, labels = cv2.connectedComponents(bright)  # OpenCV's own statistics are slower
    if count > 2:  # most maps have only the ground and one part
        areas = np.bincount(parts := labels[mask])
        mask[mask] = (areas >= LEAST_PART * areas.max()).take(parts)

    side = math.isqrt(np.count_nonzero(mask)) // 2 | 1
    blurred = cv2.blur(saliency, (side, side), borderType=cv2.BORDER_REFLECT)
    inside, outside = (cv2.mean(blurred, part.view(np.uint8))[0] for part in (mask, ~mask))
    return mask if inside - outside >= LEAST_CONTRAST else np.zeros_like(mask)


def _span(covered: Array, length: int) -> tuple[int, int]:
    """The first and end of the true entries, scaled to `length` and rounded outwards."""
    first, last = np.flatnonzero(covered)[[0, -1]].tolist()
    return first * length // len(covered), -(-(last + 1) * length // len(covered))


def _overlaps(start: int, end: int, length: int, count: int) -> Array:
    """For each of `count` equal parts of a length, its share between `start` and `end`."""
    edges = np.arange(count + 1).clip(start * count / length, end * count / length)
    return np.diff(edges).astype(np.float32)
