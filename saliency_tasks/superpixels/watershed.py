"""The watershed of an image's gradient, by steepest descent."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.superpixels.forest import number_sets


def gradient_energy(colours: Array) -> Array:
    """The squared Sobel gradient of (H, W, 3) `colours`, summed over channels, as float32."""
    across, down = cv2.Sobel(colours, cv2.CV_32F, 1, 0), cv2.Sobel(colours, cv2.CV_32F, 0, 1)
    return cv2.transform(across * across + down * down, np.ones((1, 3), np.float32))


def watershed(relief: Array) -> Array:
    """Label each pixel of float32 (H, W) `relief` with the basin that it drains to, from 0.

    A pixel drains to the lowest of itself and its eight neighbours, and among equals to the first
    in reading order, so that a plateau drains too.
    """
    parents = np.empty(relief.shape, np.uint32)
    _drain(np.pad(relief, 1, constant_values=np.inf), parents)
    return number_sets(parents.ravel()).reshape(relief.shape)


@kernel
def _drain(walled: Array, parents: Array) -> None:
    height, width = parents.shape
    for y in range(height):
        for x in range(width):
            lowest, step = np.float32(np.inf), 0
            for down in range(3):
                for right in range(3):
                    level = walled[y + down, x + right]
                    if level < lowest:
                        lowest, step = level, (down - 1) * width + right - 1
            parents[y, x] = y * width + x + step
