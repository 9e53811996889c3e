"""Graph-based segmentation (Felzenszwalb and Huttenlocher, IJCV 2004)."""

import math

import cv2
import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.superpixels.forest import find_root, number_sets, singletons

_STEPS = ((0, 1), (1, 0), (1, 1), (1, -1))  # (down, right): half of the eight neighbours


def felzenszwalb(colours: Array, *, scale: float, sigma: float, min_size: int) -> Array:
    """Segment float32 (H, W, 3) `colours` into uint16 (H, W) labels, counted from 0.

    After a blur of `sigma`, two regions join across an edge that is lighter, for both, than the
    region's heaviest inner edge plus `scale` over its area. Regions below `min_size` pixels then
    join across their lightest edge.
    """
    height, width = colours.shape[:2]
    side = 2 * math.ceil(4 * sigma) + 1
    blurred = cv2.GaussianBlur(colours, (side, side), sigma, borderType=cv2.BORDER_REFLECT)
    edges = _sorted_edges(np.stack(cv2.split(blurred)))

    offsets = np.array([down * width + right for down, right in _STEPS]).astype(np.uint32)
    parents = singletons(height * width)
    sizes = np.ones(height * width, np.int32)
    limits = np.full(height * width, scale, np.float32)
    _join(edges["code"], edges["weight"], offsets, parents, sizes, limits, float(scale), min_size)
    return number_sets(parents).reshape(height, width)


def _sorted_edges(planes: Array) -> Array:
    """Records of `code` (4 x first pixel + step) and `weight`, lightest first."""
    _, height, width = planes.shape
    count = sum((height - down) * (width - abs(right)) for down, right in _STEPS)
    edges = np.empty(count, [("code", "<u4"), ("weight", "<f4")])
    _weigh_edges(planes.reshape(3, -1), height, width, edges.view(np.uint64))
    # Positive floats order as their bits do, and NumPy sorts plain integers with vector code.
    edges.view(np.uint64).sort()
    return edges


@kernel
def _weigh_edges(planes: Array, height: int, width: int, edges: Array) -> None:
    filled = 0
    for step in range(4):
        down, right = _STEPS[step]
        length = width - abs(right)
        for y in range(height - down):
            first = y * width + max(0, -right)
            for x in range(length):
                here, there = np.uint64(first + x), np.uint64(first + x + down * width + right)
                a = planes[0, here] - planes[0, there]
                b = planes[1, here] - planes[1, there]
                c = planes[2, here] - planes[2, there]
                bits = np.float32(math.sqrt(a * a + b * b + c * c)).view(np.uint32)
                edges[np.uint64(filled + x)] = np.int64(bits) << 32 | 4 * (first + x) + step
            filled += length


@kernel
def _join(
    codes: Array,
    weights: Array,
    offsets: Array,
    parents: Array,
    sizes: Array,
    limits: Array,
    scale: float,
    min_size: int,
) -> None:
    """Both passes. The first moves the edges that it refuses to the front of `codes`."""
    count = len(codes)
    for by_size in (False, True):
        refused = 0
        for edge in range(count):
            code, weight = codes[edge], weights[edge]
            pixel = np.uint32(code >> 2)
            a = find_root(parents, pixel)
            b = find_root(parents, np.uint32(pixel + offsets[code & 3]))
            if a == b:
                continue
            if (
                min(sizes[a], sizes[b]) < min_size
                if by_size
                else weight < min(limits[a], limits[b])
            ):
                if sizes[a] < sizes[b]:
                    a, b = b, a
                parents[b] = a
                sizes[a] += sizes[b]
                limits[a] = weight + scale / sizes[a]
            else:
                codes[refused] = code
                refused += 1
        count = refused
