"""One image in, one saliency map out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Map, as_image, resize, shrink
from saliency_tasks.registry import DEFAULT_METHOD, build_method
from saliency_tasks.stage import Stage, compute, source

IMAGE = source("image")


def detect(
    image: ArrayLike, method: str | Callable[..., Any] = DEFAULT_METHOD, **params: Any
) -> Array:
    """The saliency of an RGB uint8 (H, W, 3) image, as float32 (H, W) in [0, 1].

    `method` is a name from `saliency methods` or a model of your own, and `params` are its
    parameters. The result is the map that a run stores, divided by 255.
    """
    saliency = full_size_map(image, build_method(method, IMAGE, **params))
    return np.divide(saliency, np.float32(255), dtype=np.float32)


def full_size_map(image: ArrayLike, method: Stage) -> Map:
    """Run a method that was built on `IMAGE` at the working size, and enlarge its map."""
    pixels = as_image(image)
    return resize(compute(method, {IMAGE: shrink(pixels)}), pixels.shape)
