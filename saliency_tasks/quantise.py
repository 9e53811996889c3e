"""Between 8-bit maps and the forms in which callers give and get them. Nothing is stretched."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Map

ROUNDING_SLACK = 1e-3


def as_map(saliency: ArrayLike) -> Map:
    """Check a caller's map, and round it to 8 bits."""
    return quantise(as_plane(saliency, "the map"), "the map")


def as_plane(values: ArrayLike, what: str) -> Array:
    """Check that a caller's array is (H, W). A grey picture with a channel axis counts as that."""
    plane = np.asarray(values)
    if plane.ndim == 3 and plane.shape[2] in (1, 3) and (plane[..., 1:] == plane[..., :1]).all():
        plane = plane[..., 0]
    if plane.ndim != 2 or not plane.size:
        raise ValueError(f"{what} must have shape (H, W), not {plane.shape}")
    return plane


def quantise(values: Array, what: str) -> Map:
    """Round (H, W) floats in [0, 1], uint16 or booleans to uint8. Errors call them `what`."""
    if values.dtype == np.uint8:
        return values
    if values.dtype.type is np.uint16:
        native = values.astype(np.uint16, copy=False)  # OpenCV ignores the byte order
        return cv2.convertScaleAbs(native, alpha=1 / 257).reshape(values.shape)
    if values.dtype.kind not in "buif":
        raise ValueError(f"{what} must hold numbers, not {values.dtype}")
    low, high = float(values.min()), float(values.max())
    if np.isnan(low):
        raise ValueError(f"{what} holds NaN")
    if low < -ROUNDING_SLACK or high > 1 + ROUNDING_SLACK:
        raise ValueError(
            f"{what} spans {low:g} to {high:g} as {values.dtype}: scale it to [0, 1], or give uint8"
        )
    floats = values.astype(np.float32, copy=False)
    return cv2.convertScaleAbs(floats, alpha=255).reshape(values.shape)


def to_floats(saliency: Map) -> Array:
    """A map as callers get it: float32 in [0, 1]."""
    return np.divide(saliency, np.float32(255), dtype=np.float32)
