"""Light that varies over the frame. An image has the same pattern at every level."""

from functools import lru_cache

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, fitted_shape, resize
from saliency_tasks.colour.srgb import LINEAR, encode
from saliency_tasks.lighting.tables import generator_for, look_up

_PATTERN_SIDE = 256
_PENUMBRA = 0.05  # of the frame's extent across the shadow's edge


def gradient(image: Image, remaining: float) -> Image:
    """Linear light falls evenly across the frame, in a random direction, to `remaining`."""
    return _shade(image, _ramp(image, generator_for(image)), remaining)


def shadow(image: Image, remaining: float) -> Image:
    """A soft straight edge crosses the middle of the frame, with `remaining` light behind it."""
    generator = generator_for(image)
    behind_edge = _ramp(image, generator) - generator.uniform(0.35, 0.65)
    return _shade(image, np.clip(behind_edge / _PENUMBRA + 0.5, 0, 1), remaining)


def _ramp(image: Image, generator: np.random.Generator) -> Array:
    """A reduced frame that rises from 0 to 1 in a random direction."""
    height, width = fitted_shape(image.shape, _PATTERN_SIDE)
    angle = generator.uniform(0, 2 * np.pi)
    down, across = np.arange(height) * np.sin(angle), np.arange(width) * np.cos(angle)
    extent = np.ptp(down) + np.ptp(across) or 1
    down, across = ((steps - steps.min()) / extent for steps in (down, across))
    return np.add.outer(down.astype(np.float32), across.astype(np.float32))


def _shade(image: Image, depth: Array, remaining: float) -> Image:
    keys = resize(cv2.convertScaleAbs(depth, alpha=255), image.shape)
    return look_up(_shaded_values(remaining), cv2.cvtColor(keys, cv2.COLOR_GRAY2RGB), image)


@lru_cache(maxsize=64)
def _shaded_values(remaining: float) -> Array:
    """What each value (column) becomes at each depth of shade (row)."""
    return encode(np.outer(np.linspace(1, remaining, 256), LINEAR))
