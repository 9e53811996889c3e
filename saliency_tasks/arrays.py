"""The array types that stages exchange, and conversions between their sizes and ranges."""

import re
from typing import Any, TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array: TypeAlias = NDArray[Any]
Image: TypeAlias = Array  # RGB uint8 (H, W, 3), C-contiguous
Map: TypeAlias = Array  # uint8 (H, W); 255 is the most salient
Mask: TypeAlias = Array  # bool (H, W)

WORKING_SIDE = 512
"""The long side that built-in methods see by default. The usual benchmark sets fit unchanged."""

ROUNDING_SLACK = 1e-3
_SCALABLE = tuple(map(np.dtype, ("uint8", "float32", "float64")))


def as_image(image: ArrayLike) -> Image:
    """Check a caller's image. Grey is accepted, and becomes three equal channels."""
    pixels = np.asarray(image)
    if pixels.ndim == 2:
        pixels = np.stack([pixels] * 3, axis=-1)
    if pixels.dtype != np.uint8 or pixels.ndim != 3 or pixels.shape[2] != 3 or not pixels.size:
        raise ValueError(
            f"an image must be RGB uint8 of shape (H, W, 3), not {pixels.dtype} {pixels.shape}"
        )
    return np.ascontiguousarray(pixels)


def fitted_shape(shape: tuple[int, ...], side: int) -> tuple[int, int]:
    """The (height, width) with the same proportions and a long side of at most `side`."""
    scale = min(1.0, side / max(shape[:2]))
    return max(1, round(shape[0] * scale)), max(1, round(shape[1] * scale))


def parse_resolution(value: object) -> int | str:
    if value != "full" and not re.fullmatch(r"[1-9]\d*", str(value)):
        raise ValueError(f'give the longest side in pixels, or "full", not {value!r}')
    return "full" if value == "full" else int(str(value))


def long_side(resolution: int | str | None) -> int | None:
    """The most that the built-in methods see at a resolution, or None for no limit."""
    side = WORKING_SIDE if resolution is None else parse_resolution(resolution)
    return None if side == "full" else int(side)


def resize(array: Array, shape: tuple[int, ...]) -> Array:
    """Resize bilinearly. To reduce without aliasing, use `shrink`."""
    if array.shape[:2] == tuple(shape[:2]):
        return array
    return cv2.resize(array, (int(shape[1]), int(shape[0])), interpolation=cv2.INTER_LINEAR)


def shrink(image: Array, side: int = WORKING_SIDE) -> Array:
    """Reduce by area to a long side of at most `side`."""
    return shrink_to(image, fitted_shape(image.shape, side))


def shrink_to(image: Array, shape: tuple[int, int]) -> Array:
    """Reduce by area to `shape` (height, width), of which neither side may be the larger."""
    height, width = shape
    if (height, width) == image.shape[:2]:
        return image
    # Halving has a vectorised path in OpenCV, several times as fast as any other factor.
    while image.shape[0] >= 4 * height and image.shape[1] >= 4 * width:
        even = image[: image.shape[0] // 2 * 2, : image.shape[1] // 2 * 2]
        image = cv2.resize(even, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def to_map(values: Array) -> Map:
    """Stretch finite values over 0..255. Where all are equal nothing stands out: all are 0."""
    low, high = float(values.min()), float(values.max())
    span, size = high - low, max(abs(low), abs(high))
    if span <= 1e-6 * size:
        return np.zeros(values.shape, np.uint8)
    # OpenCV 4 takes few types, and both 4 and 5 scale in float32, whatever they are given.
    if values.dtype not in _SCALABLE or not 1e-30 < size < min(1e30, 1e4 * span):
        values, low, span = (values.astype(np.float64) - low) / span, 0, 1
    scale = 255 / span
    return cv2.convertScaleAbs(values, alpha=scale, beta=-low * scale).reshape(values.shape)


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


def read_only(array: Array) -> Array:
    """A contiguous read-only view, so that a kernel compiles once wherever its input came from."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
