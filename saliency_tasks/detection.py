"""One image in, one saliency map out."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from saliency_tasks.arrays import WORKING_SIDE, Array, Map, as_image, resize, shrink, to_floats
from saliency_tasks.models.devices import NO_GPU_HERE, check_offer, gpu_resources, gpus, on_gpu
from saliency_tasks.registry import DEFAULT_METHOD, build_method, long_side
from saliency_tasks.stage import Stage, compute, source

IMAGE = source("image")


def detect(
    image: ArrayLike,
    method: str | Callable[..., Any] = DEFAULT_METHOD,
    *,
    resolution: int | str | None = None,
    device: str = "auto",
    **params: Any,
) -> Array:
    """The saliency of an RGB uint8 (H, W, 3) image, as float32 (H, W) in [0, 1].

    `method` is a name from `saliency methods` or a model of your own, and `params` are its
    parameters. The result is the map that a run stores, divided by 255.

    Args:
        resolution: The long side that the method sees, or "full". By default that is 512 for
            the built-in methods, and the whole image for a model of your own.
        device: "auto", "cpu" or "cuda".
    """
    with on_gpu(has_gpu := device != "cpu" and bool(gpus())):
        stage = build_method(method, IMAGE, **params)
        check_offer(device, [stage], gpu_resources(has_gpu), NO_GPU_HERE)
        return to_floats(full_size_map(image, stage, side=long_side(resolution, method, params)))


def full_size_map(
    image: ArrayLike,
    method: Stage,
    shape: tuple[int, int] | None = None,
    *,
    side: int | None = WORKING_SIDE,
) -> Map:
    """Run a method that was built on `IMAGE` with at most this long side, and enlarge its map.

    Give the original's `shape` if the image has been reduced already.
    """
    pixels = as_image(image)
    seen = shrink(pixels, side) if side else pixels
    return resize(compute(method, {IMAGE: seen}), shape or pixels.shape)
