"""SDSP: band-pass contrast in Lab, times a location prior and a warm-colour prior.

Zhang, Gu and Li, "SDSP: A Novel Saliency Detection Method by Combining Simple Priors", ICIP 2013.

Departures: Lab has the D65 white of sRGB, where the authors' program takes D50, and is rounded to
8 bits. If a side is below 256 pixels, OpenCV reaches the 256x256 square by interpolating, not
by averaging.
"""

from functools import cache

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, resize, to_map
from saliency_tasks.colour import LAB_PER_LEVEL, to_lab
from saliency_tasks.features.priors import colour_prior, location_prior
from saliency_tasks.stage import Stage

_SIDE = 256
_CENTRE_FREQUENCY = 0.002
_BANDWIDTH = 6.2


def build(image: Stage) -> Stage:
    return Stage("sdsp", simple_priors, (image,))


def simple_priors(image: Image) -> Map:
    lab = to_lab(cv2.resize(image, (_SIDE, _SIDE), interpolation=cv2.INTER_AREA))
    energy = np.zeros((_SIDE, _SIDE), np.float32)
    for channel, unit in zip(cv2.split(lab), LAB_PER_LEVEL, strict=True):
        spectrum = cv2.dft(channel * np.float32(unit)) * _log_gabor()
        cv2.accumulateSquare(cv2.idft(spectrum, flags=cv2.DFT_REAL_OUTPUT), energy)
    saliency = np.sqrt(energy) * location_prior(lab.shape) * colour_prior(lab)
    return to_map(resize(saliency, image.shape))


@cache
def _log_gabor() -> Array:
    """The filter's gains, laid out as OpenCV packs the spectrum of a real image."""
    # Real and imaginary parts alternate along each row, and down the first and last columns.
    paired = (np.arange(_SIDE) + 1) // 2 / _SIDE
    radius = np.hypot(np.fft.fftfreq(_SIDE)[:, None], paired)
    radius[:, [0, -1]] = np.hypot(paired[:, None], [0, 0.5])
    passed = (radius > 0) & (radius <= 0.5)
    gains = np.zeros((_SIDE, _SIDE), np.float32)
    gains[passed] = np.exp(-0.5 * (np.log(radius[passed] / _CENTRE_FREQUENCY) / _BANDWIDTH) ** 2)
    return gains
