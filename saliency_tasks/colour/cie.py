"""CIE Lab and Luv of sRGB planes, under D65 and on OpenCV's 8-bit scales.

OpenCV looks these up pixel by pixel. Computing them in vector registers is quicker.
"""

import numpy as np
from numpy import float32

from saliency_tasks.arrays import Array
from saliency_tasks.colour.srgb import LINEAR, XYZ_FROM_RGB
from saliency_tasks.kernel import kernel

_LINEAR = LINEAR.astype(float32)
_TO_XYZ = XYZ_FROM_RGB.astype(float32)
_WHITE_X, _WHITE_Z = 0.950456, 1.088754
_WHITE_U, _WHITE_V = 0.197839, 0.468342

# A cube root does not vectorise. This polynomial in the fourth root is within 6e-5 of it.
_CUBE_ROOT = np.array([0.073272, -0.299774, 0.694660, 0.551617, -0.019742], float32)


@kernel
def _xyz(red: int, green: int, blue: int) -> tuple[float32, float32, float32]:
    r, g, b = _LINEAR[red], _LINEAR[green], _LINEAR[blue]
    return (
        _TO_XYZ[0, 0] * r + _TO_XYZ[0, 1] * g + _TO_XYZ[0, 2] * b,
        _TO_XYZ[1, 0] * r + _TO_XYZ[1, 1] * g + _TO_XYZ[1, 2] * b,
        _TO_XYZ[2, 0] * r + _TO_XYZ[2, 1] * g + _TO_XYZ[2, 2] * b,
    )


@kernel
def _compress(share: float32) -> float32:
    fourth_root, root = np.sqrt(np.sqrt(share)), _CUBE_ROOT[0]
    for term in range(1, 5):
        root = root * fourth_root + _CUBE_ROOT[term]
    return root if share > float32(0.008856) else float32(7.787) * share + float32(16 / 116)


@kernel
def _level(value: float32, scale: float, offset: float) -> np.int32:
    return np.int32(value * float32(scale) + float32(offset + 0.5))


@kernel
def write_lab(rgb: Array, lab: Array) -> None:
    """From uint8 (3, n) RGB: L times 2.55, a + 128 and b + 128."""
    for pixel in range(rgb.shape[1]):
        x, y, z = _xyz(rgb[0, pixel], rgb[1, pixel], rgb[2, pixel])
        fx, fy = _compress(x * float32(1 / _WHITE_X)), _compress(y)
        fz = _compress(z * float32(1 / _WHITE_Z))
        lab[0, pixel] = _level(fy, 116 * 2.55, -16 * 2.55)
        lab[1, pixel] = _level(fx - fy, 500.0, 128.0)
        lab[2, pixel] = _level(fy - fz, 200.0, 128.0)


@kernel
def write_luv(rgb: Array, luv: Array) -> None:
    """From uint8 (3, n) RGB: L in 0..100, u in -134..220 and v in -140..122, each as 0..255."""
    for pixel in range(rgb.shape[1]):
        x, y, z = _xyz(rgb[0, pixel], rgb[1, pixel], rgb[2, pixel])
        lightness = float32(116) * _compress(y) - float32(16)
        scale = float32(1) / (x + float32(15) * y + float32(3) * z + float32(1e-12))
        u = lightness * (float32(4) * x * scale - float32(_WHITE_U))
        v = lightness * (float32(9) * y * scale - float32(_WHITE_V))
        luv[0, pixel] = _level(lightness, 2.55, 0.0)
        luv[1, pixel] = _level(u, 13 * 255 / 354, 134 * 255 / 354)
        luv[2, pixel] = _level(v, 13 * 255 / 262, 140 * 255 / 262)
