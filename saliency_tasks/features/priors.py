"""What makes a pixel likely to be salient in any image: lying near the centre, and a warm colour.

Zhang, Gu and Li, "SDSP: A Novel Saliency Detection Method by Combining Simple Priors", ICIP 2013.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Array

LOCATION_SIGMA = 114 / 256


def location_prior(shape: tuple[int, ...], *, sigma: float = LOCATION_SIGMA) -> Array:
    """exp(-d² / sigma²) as float32 (H, W), with d from the centre in units of height and width."""
    rows, columns = (
        np.exp(-((((np.arange(side) + 0.5) / side - 0.5) / sigma) ** 2)).astype(np.float32)
        for side in shape[:2]
    )
    return np.outer(rows, columns)


def colour_prior(lab: Array, *, sigma: float = 0.25) -> Array:
    """1 - exp(-(a² + b²) / sigma²) as float32 (H, W), with a and b each stretched over 0..1.

    `lab` is uint8 (H, W, 3). A channel that is constant counts as warm everywhere, so that the
    prior leaves a grey image to the other cues where the formula would divide by zero.
    """
    _, a, b = cv2.split(lab)
    return 1 - _coldness(a, sigma) * _coldness(b, sigma)


def _coldness(channel: Array, sigma: float) -> Array:
    low, high, *_ = cv2.minMaxLoc(channel)
    warmth = (np.arange(256) - low) / (high - low) if high > low else np.ones(256)
    return cv2.LUT(channel, np.exp(-((warmth / sigma) ** 2)).astype(np.float32))
