"""Changes that are the same all over the frame: exposure, gamma and the colour of the light."""

from functools import lru_cache
from statistics import NormalDist

import numpy as np

from saliency_tasks.arrays import Array, Image
from saliency_tasks.colour.srgb import LINEAR, encode
from saliency_tasks.lighting import KINDS
from saliency_tasks.lighting.tables import generator_for, look_up, look_up_channels

_FULL_WELL = 1000  # electrons at white: a small sensor
_READ_NOISE = 2  # electrons

_WAVELENGTHS = np.array([610e-9, 550e-9, 465e-9])  # near the sRGB primaries
_LUMINANCE = np.array([0.2126, 0.7152, 0.0722])
_SECOND_RADIATION_CONSTANT = 1.4388e-2


def exposure(image: Image, factor: float) -> Image:
    """Scale linear light, and add the shot and read noise that a shorter exposure would have."""
    words = generator_for(image).bit_generator.random_raw(image.size // 8 + 1)
    return look_up(_noisy_values(factor), words.view(np.uint8)[: image.size], image)


@lru_cache(maxsize=64)
def _noisy_values(factor: float) -> Array:
    """What each value (column) becomes at each of 256 equally likely draws of the noise (row)."""
    draws = np.array([NormalDist().inv_cdf((rank + 0.5) / 256) for rank in range(256)])
    # The photograph's own noise is scaled with it. Only what is then missing is added.
    shot = factor * (1 - factor) * LINEAR / _FULL_WELL
    read = (1 - factor**2) * (_READ_NOISE / _FULL_WELL) ** 2
    return encode(factor * LINEAR + np.outer(draws, np.sqrt(np.maximum(shot + read, 0))))


def gamma(image: Image, power: float) -> Image:
    """Raise the sRGB values, taken in [0, 1], to a power."""
    curve = np.rint(255 * (np.arange(256) / 255) ** power).astype(np.uint8)
    return look_up_channels(np.array([curve] * 3), image)


def temperature(image: Image, kelvin: float) -> Image:
    """Swap daylight for a black body's light of the same luminance."""
    gains = _planck(kelvin) / _planck(KINDS["temperature"].neutral)
    return look_up_channels(encode(np.outer(gains / (gains @ _LUMINANCE), LINEAR)), image)


def _planck(kelvin: float) -> Array:
    """Radiance at the primaries, less the factors that do not depend on temperature."""
    return 1 / np.expm1(_SECOND_RADIATION_CONSTANT / (_WAVELENGTHS * kelvin))
