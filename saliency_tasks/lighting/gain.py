"""The protocol of the SDDLC paper: multiply CIE Lab L, clip it, and convert back.

Both conversions (D65, with scikit-image's constants) are fused and run on blocks that stay in the
processor's cache, so there is no Lab image. Table look-ups have loops of their own, which lets
the arithmetic between them vectorise.
"""

import numpy as np

from saliency_tasks.arrays import Array, Image, read_only
from saliency_tasks.colour.srgb import LINEAR, XYZ_FROM_RGB, encode
from saliency_tasks.kernel import kernel

_BLOCK = 512
_STEPS = 2**16 - 1  # of linear light, each at most a twentieth of an sRGB level

_SHARES_OF_WHITE = XYZ_FROM_RGB / np.array([[0.95047], [1.0], [1.08883]])
_FORWARD = _SHARES_OF_WHITE.astype(np.float32)
_BACKWARD = (_STEPS * np.linalg.inv(_SHARES_OF_WHITE)).astype(np.float32)
_DECODE = LINEAR.astype(np.float32)
_ENCODE = encode((np.arange(_STEPS + 1) + 0.5) / _STEPS)

# Plain literals would turn the arithmetic to float64, at half the speed.
_ZERO, _ONE, _TOP = np.float32(0), np.float32(1), np.float32(_STEPS)
_KNEE, _CURVED_KNEE = np.float32(0.008856), np.float32(0.2068966)
_SLOPE, _PER_SLOPE, _BLACK = np.float32(7.787), np.float32(1 / 7.787), np.float32(16 / 116)
_GUESS = np.array([0.487, 0.718, -0.207], np.float32)


def gain(image: Image, factor: float) -> Image:
    """Multiply lightness by `factor`, keeping a and b."""
    result = np.empty(image.shape, np.uint8)
    light, steps = np.zeros(3 * _BLOCK, np.float32), np.empty(3 * _BLOCK, np.uint16)
    pixels = read_only(image).ravel()
    _scale_lightness(pixels, np.float32(factor), _DECODE, _ENCODE, light, steps, result.ravel())
    return result


@kernel
def _curve(value: np.float32) -> np.float32:
    """Lab's cube root: a guess from the fourth root, and one step of Halley's method."""
    fourth = np.sqrt(np.sqrt(value))
    root = fourth * (_GUESS[0] + fourth * (_GUESS[1] + fourth * _GUESS[2]))
    cube = root * root * root
    root *= (cube + value + value) / (cube + cube + value)
    return root if value > _KNEE else _SLOPE * value + _BLACK


@kernel
def _uncurve(value: np.float32) -> np.float32:
    return value * value * value if value > _CURVED_KNEE else (value - _BLACK) * _PER_SLOPE


@kernel
def _scale_lightness(
    pixels: Array,
    factor: np.float32,
    decoded: Array,
    encoded: Array,
    light: Array,
    steps: Array,
    result: Array,
) -> None:
    for start in range(0, len(pixels), 3 * _BLOCK):
        source, target = pixels[start : start + 3 * _BLOCK], result[start : start + 3 * _BLOCK]
        for i in range(len(source) // 3):
            for channel in range(3):
                light[channel * _BLOCK + i] = decoded[source[3 * i + channel]]
        for i in range(_BLOCK):
            r, g, b = light[i], light[_BLOCK + i], light[2 * _BLOCK + i]
            x = _curve(_FORWARD[0, 0] * r + _FORWARD[0, 1] * g + _FORWARD[0, 2] * b)
            y = _curve(_FORWARD[1, 0] * r + _FORWARD[1, 1] * g + _FORWARD[1, 2] * b)
            z = _curve(_FORWARD[2, 0] * r + _FORWARD[2, 1] * g + _FORWARD[2, 2] * b)
            shift = min(factor * (y - _BLACK) + _BLACK, _ONE) - y
            x, y, z = _uncurve(x + shift), _uncurve(y + shift), _uncurve(max(z + shift, _ZERO))
            for channel in range(3):
                step = _BACKWARD[channel, 0] * x + _BACKWARD[channel, 1] * y
                step += _BACKWARD[channel, 2] * z
                steps[channel * _BLOCK + i] = np.int32(min(max(step, _ZERO), _TOP))
        for i in range(len(source) // 3):
            for channel in range(3):
                target[3 * i + channel] = encoded[steps[channel * _BLOCK + i]]
