"""One image in, one saliency map out."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Map, as_image, resize, shrink, to_floats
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
    return to_floats(full_size_map(image, build_method(method, IMAGE, **params)))


def full_size_map(image: ArrayLike, method: Stage, shape: tuple[int, int] | None = None) -> Map:
    """Run a method that was built on `IMAGE` at the working size, and enlarge its map.

    Give the original's `shape` if the image has been reduced already.
    """
    pixels = as_image(image)
    return resize(compute(method, {IMAGE: shrink(pixels)}), shape or pixels.shape)
