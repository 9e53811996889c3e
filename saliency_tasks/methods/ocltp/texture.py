"""Local ternary patterns on the nine pairs of a colour space's channels.

Pair `3 * i + j` compares a centre pixel in channel i with five neighbours in channel j. Each
neighbour gives a digit: 0 if it is lower by a tenth of the centre or more, 2 if it is that much
higher, and otherwise 1. A black centre has a threshold of 0, where the three cases overlap: there
an equal neighbour gives 1, so that flat black has the code of any other flat area.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, read_only
from saliency_tasks.colour import Space, to_planes
from saliency_tasks.kernel import kernel
from saliency_tasks.superpixels import region_count

CODES = 3**5
PAIRS = 9


def texture_maps(image: Image, *, space: Space = "rgb") -> Array:
    """Every pixel's code for each pair, as uint8 (9, H, W) in 0..242."""
    return _binned_codes(image, space, CODES)[:, :, :-2].copy()


def texture_histograms(
    image: Image, labels: Array, *, space: Space = "rgb", bins: int = 75
) -> Array:
    """Each region's histogram of codes for each pair: float32 (n, 9, bins), each summing to 1."""
    return histograms_and_areas(image, labels, space, bins)[0]


def histograms_and_areas(
    image: Image, labels: Array, space: Space, bins: int
) -> tuple[Array, Array]:
    """`texture_histograms`, and the (n,) areas that counting gives for free."""
    if labels.shape != image.shape[:2]:
        raise ValueError(f"labels of shape {labels.shape} do not fit an image of {image.shape}")
    if not 1 <= bins <= CODES:
        raise ValueError(f"ask for 1 to {CODES} bins, not {bins}")
    regions = region_count(labels)
    counts = np.zeros((regions, bins * PAIRS), np.int32)
    _count(_binned_codes(image, space, bins), read_only(labels), bins, counts.ravel())
    histograms, areas = np.empty((regions, PAIRS, bins), np.float32), np.empty(regions, np.int64)
    _normalise(counts, histograms, areas)
    return histograms, areas


def _binned_codes(image: Image, space: Space, bins: int) -> Array:
    """uint8 (9, H, W + 2). With the padding left in, each plane is one long, flat loop."""
    height, width = image.shape[:2]
    padded = to_planes(cv2.copyMakeBorder(image, 1, 1, 1, 1, cv2.BORDER_REPLICATE), space)
    codes = np.empty((PAIRS, height, width + 2), np.uint8)
    _encode(padded.reshape(3, -1), width + 2, bins, codes.reshape(PAIRS, -1))
    return codes


@kernel
def _encode(planes: Array, stride: int, bins: int, codes: Array) -> None:
    for pair in range(PAIRS):
        centres, around, out = planes[pair // 3, stride + 1 :], planes[pair % 3], codes[pair]
        # The nearest pixels to five points on the unit circle, anticlockwise from the east.
        east, north, north_west = around[stride + 2 :], around[1:], around
        south_west, south = around[2 * stride :], around[2 * stride + 1 :]
        for pixel in range(len(out) - 2):
            centre = centres[pixel]
            slack = np.uint8(np.uint8(max(centre, np.uint8(1)) - 1) // np.uint8(10))
            low = np.uint8(centre - slack)
            high = np.uint8(centre + min(slack, np.uint8(255 - centre)))
            code = 0
            for value in (
                south[pixel],
                south_west[pixel],
                north_west[pixel],
                north[pixel],
                east[pixel],
            ):
                code = 3 * code + (value >= low) + (value > high)
            out[pixel] = code
        # In a loop of its own, or the product would widen the arithmetic above to 64 bits.
        for pixel in range(len(out) - 2):
            out[pixel] = np.uint16(out[pixel] * np.uint8(bins)) // np.uint16(CODES)


@kernel
def _count(codes: Array, labels: Array, bins: int, counts: Array) -> None:
    # Flat, and with the pair last, so that its nine offsets are constants and need no registers.
    # Two distant pixels at a time: neighbours add to the same counters, which stalls the processor.
    height, width = labels.shape
    half = (width + 1) // 2
    for y in range(height):
        for first in range(half):
            for x in (np.uint64(first), np.uint64(first + half)):
                if x < np.uint64(width):
                    region = labels[y, x] * np.uint64(bins * PAIRS)
                    for pair in range(PAIRS):
                        cell = codes[pair, y, x] * np.uint64(PAIRS) + np.uint64(pair)
                        counts[region + cell] += 1


@kernel
def _normalise(counts: Array, histograms: Array, areas: Array) -> None:
    bins = histograms.shape[2]
    for region in range(len(counts)):
        area = 0
        for code in range(bins):
            area += counts[region, code * PAIRS]
        areas[region] = area
        for pair in range(PAIRS):
            for code in range(bins):
                count = np.float32(counts[region, np.uint64(code * PAIRS + pair)])
                histograms[region, pair, code] = count / np.float32(area)
