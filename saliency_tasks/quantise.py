"""Maps made elsewhere, brought to 8 bits without stretching."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Map

ROUNDING_SLACK = 1e-3


def quantise(values: Array, what: str) -> Map:
    """Round (H, W) floats in [0, 1], uint16 or booleans to uint8. Errors call them `what`."""
    if values.dtype == np.uint8:
        return values
    if values.dtype == np.uint16:
        return cv2.convertScaleAbs(values, alpha=1 / 257).reshape(values.shape)
    if values.dtype.kind not in "buif":
        raise ValueError(f"{what} must hold numbers, not {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if np.isnan(low):
        raise ValueError(f"{what} holds NaN")
    if low < -ROUNDING_SLACK or high > 1 + ROUNDING_SLACK:
        raise ValueError(
            f"{what} spans {low:g} to {high:g} as {values.dtype}: scale it to [0, 1], or give uint8"
        )
    return cv2.convertScaleAbs(values.astype(np.float32, copy=False), alpha=255).reshape(
        values.shape
    )
