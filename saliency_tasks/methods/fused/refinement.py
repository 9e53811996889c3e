"""From chances that are constant on superpixels to a map that follows the image's edges."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Map, resize, to_map
from saliency_tasks.colour import LAB_PER_LEVEL
from saliency_tasks.kernel import reordering_kernel
from saliency_tasks.methods.fused.network import sigmoid

_LIGHTNESS_WEIGHT = np.float32(LAB_PER_LEVEL[0] ** 2)  # undoes the scale of 8-bit Lab
_FALLOFF = np.float32(8.0**-2)  # a Lab distance of 8 leaves a quarter of the weight
_STEEPNESS = 10


def refine(chance: Array, lab: Array, fine: Array, shape: tuple[int, ...]) -> Map:
    """The map of the given shape, from float32 chances of the size of `lab`, half of `fine`."""
    chance = smooth(chance, lab, reach=2, step=3)
    chance = smooth(resize(chance, fine.shape), fine, reach=1, step=2)
    return to_map(sigmoid(_STEEPNESS * (resize(chance, shape) - 0.5)))


def smooth(values: Array, lab: Array, *, reach: int, step: int) -> Array:
    """A joint bilateral filter of float32 (H, W) values, guided by uint8 Lab of the same size.

    It samples every `step` pixels, `reach` times in each direction.
    """
    planes = np.array(cv2.split(lab), np.float32)
    total, mass = np.zeros_like(values), np.zeros_like(values)
    _add_alike(values, planes, reach, step, total, mass)
    return total / mass


@reordering_kernel
def _add_alike(values: Array, lab: Array, reach: int, step: int, total: Array, mass: Array) -> None:
    height, width = values.shape
    for y in range(height):
        for row in range(y - reach * step, y + reach * step + 1, step):
            if not 0 <= row < height:
                continue
            for shift in range(-reach * step, reach * step + 1, step):
                for column in range(max(0, -shift), min(width, width - shift)):
                    # Unsigned indices need no check for wrapping, so the loop vectorises.
                    x, other = np.uint64(column), np.uint64(column + shift)
                    lightness = lab[0, y, x] - lab[0, row, other]
                    a, b = lab[1, y, x] - lab[1, row, other], lab[2, y, x] - lab[2, row, other]
                    distance = _LIGHTNESS_WEIGHT * lightness * lightness + a * a + b * b
                    spread = np.float32(1) + _FALLOFF * distance
                    weight = np.float32(1) / (spread * spread)
                    total[y, x] += weight * values[row, other]
                    mass[y, x] += weight
