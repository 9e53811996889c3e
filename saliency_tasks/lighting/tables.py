"""What the kinds of light share: look-up tables and seeds."""

import numpy as np
from xxhash import xxh3_64_intdigest

from saliency_tasks.arrays import Array, Image, read_only
from saliency_tasks.kernel import kernel


def generator_for(image: Image) -> np.random.Generator:
    """Random numbers that depend on the pixels alone."""
    return np.random.default_rng(xxh3_64_intdigest(np.ascontiguousarray(image).data))


def look_up(table: Array, keys: Array, image: Image) -> Image:
    """`table[keys, image]`, for a uint8 (256, 256) table and uint8 keys of the image's shape."""
    result = np.empty(image.shape, np.uint8)
    _look_up(table, read_only(keys).ravel(), read_only(image).ravel(), result.ravel())
    return result


def look_up_channels(table: Array, image: Image) -> Image:
    """`table[channel, image]`, for a uint8 (3, 256) table. `cv2.LUT` is slower."""
    result = np.empty(image.shape, np.uint8)
    _look_up_channels(read_only(table), read_only(image).ravel(), result.ravel())
    return result


@kernel
def _look_up(table: Array, keys: Array, values: Array, result: Array) -> None:
    for index in range(len(values)):
        result[index] = table[keys[index], values[index]]


@kernel
def _look_up_channels(table: Array, values: Array, result: Array) -> None:
    for pixel in range(len(values) // 3):
        for channel in range(3):
            result[3 * pixel + channel] = table[channel, values[3 * pixel + channel]]
