"""Centre-surround contrast: each pixel's distance to the mean colour around it, at three scales.

Achanta, Estrada, Wils and Süsstrunk, "Salient Region Detection and Segmentation", ICVS 2008.

Departures: as in the authors' program, distances are squared, and the surrounds reach a half, a
quarter and an eighth of the shorter side each way, cut off at the border. Lab is rounded to 8 bits.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, to_map
from saliency_tasks.colour import LAB_PER_LEVEL, to_planes
from saliency_tasks.kernel import kernel
from saliency_tasks.stage import Stage


def build(image: Stage) -> Stage:
    return Stage("ac", surround_contrast, (image,))


def surround_contrast(image: Image) -> Map:
    height, width = image.shape[:2]
    lab = to_planes(image, "lab")
    integrals = np.stack([cv2.integral(channel) for channel in lab])
    contrast = np.zeros((height, width), np.float32)
    columns = np.arange(width)
    for fraction in (2, 4, 8):
        reach = max(1, min(height, width) // fraction)
        widths = np.minimum(columns + reach + 1, width) - np.maximum(columns - reach, 0)
        strips = np.zeros((3, width + 2 * reach + 1), np.int32)
        _add_distances(lab, integrals, reach, widths.astype(np.float32), strips, contrast)
    return to_map(contrast)


@kernel
def _add_distances(
    lab: Array, integrals: Array, reach: int, widths: Array, strips: Array, contrast: Array
) -> None:
    """`strips` takes the running sums along the rows in reach, padded by `reach` at both ends."""
    height, width = contrast.shape
    for y in range(height):
        top, bottom = max(y - reach, 0), min(y + reach + 1, height)
        for c in range(3):
            inside, beyond = strips[c, reach:], strips[c, reach + width + 1 :]
            for x in range(width + 1):
                inside[x] = integrals[c, bottom, x] - integrals[c, top, x]
            for x in range(reach):
                beyond[x] = integrals[c, bottom, width] - integrals[c, top, width]
        span = 2 * reach + 1
        ahead_l, ahead_a, ahead_b = strips[0, span:], strips[1, span:], strips[2, span:]
        for x in range(width):
            area = widths[x] * np.float32(bottom - top)
            # Sums are compared in place of means, so that a flat area has no rounding error.
            light = np.float32(ahead_l[x] - strips[0, x]) - area * np.float32(lab[0, y, x])
            a = np.float32(ahead_a[x] - strips[1, x]) - area * np.float32(lab[1, y, x])
            b = np.float32(ahead_b[x] - strips[2, x]) - area * np.float32(lab[2, y, x])
            light *= np.float32(LAB_PER_LEVEL[0])
            contrast[y, x] += (light * light + a * a + b * b) / (area * area)
