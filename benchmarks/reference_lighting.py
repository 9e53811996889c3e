"""Relighting as a researcher would write it."""

import warnings

import numpy as np
from skimage.color import lab2rgb, rgb2lab


def reference_gain(image: np.ndarray, factor: float) -> np.ndarray:
    """The gain protocol in scikit-image's float64 Lab."""
    lab = rgb2lab(image)
    lab[..., 0] = np.clip(lab[..., 0] * factor, 0, 100)
    with warnings.catch_warnings(action="ignore"):  # it reports colours outside the gamut
        return np.rint(lab2rgb(lab) * 255).astype(np.uint8)
