"""The sRGB curve and primaries."""

import numpy as np

from saliency_tasks.arrays import Array

XYZ_FROM_RGB = np.array(
    [[0.412453, 0.357580, 0.180423], [0.212671, 0.715160, 0.072169], [0.019334, 0.119193, 0.950227]]
)
"""CIE XYZ of linear light, under D65."""


def _decode(values: Array) -> Array:
    encoded = values / 255
    return np.where(encoded > 0.04045, ((encoded + 0.055) / 1.055) ** 2.4, encoded / 12.92)


LINEAR = _decode(np.arange(256))
"""The linear light of each sRGB value."""
_ROUNDS_UP = _decode(np.arange(255) + 0.5)


def encode(linear: Array) -> Array:
    """The nearest uint8 sRGB values of linear light, clipped."""
    return np.searchsorted(_ROUNDS_UP, linear).astype(np.uint8)
