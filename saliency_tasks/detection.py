"""One image in, one saliency map out."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Image, Map, as_image, long_side, resize, shrink, to_floats
from saliency_tasks.models.devices import NO_GPU_HERE, check_offer, gpu_resources, gpus, on_gpu
from saliency_tasks.registry import DEFAULT_METHOD, Method, build_method, is_built_in
from saliency_tasks.stage import Stage, compute, in_order, source

WHOLE = source("whole image")
IMAGE = replace(source("image"), whole=WHOLE)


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
    pixels = as_image(image)
    _, saliency = stage_and_map(pixels, method, resolution=resolution, device=device, **params)
    return to_floats(resize(saliency, pixels.shape))


def stage_and_map(
    image: Image,
    method: str | Callable[..., Any],
    *,
    resolution: int | str | None = None,
    device: str = "auto",
    **params: Any,
) -> tuple[Stage, Map]:
    """As `detect`, but the map is as a run stores it."""
    stage, has_gpu = method_on(device, method, params)
    with on_gpu(has_gpu):
        return stage, map_of(stage, image, resolution)


def method_on(device: str, method: Method, params: dict[str, Any]) -> tuple[Stage, bool]:
    """A method that is built on `IMAGE`, and whether to call it `on_gpu`."""
    with on_gpu(has_gpu := device != "cpu" and bool(gpus())):
        stage = build_method(method, IMAGE, **params)
    check_offer(device, [stage], gpu_resources(has_gpu), NO_GPU_HERE)
    return stage, has_gpu


def side_for(method: Stage, resolution: int | str | None) -> int | None:
    """The longest side that any part of a method sees, or None for the whole image."""
    return None if resolution is None and WHOLE in in_order([method]) else long_side(resolution)


def map_of(method: Stage, image: Image, resolution: int | str | None = None) -> Map:
    """At the size that the method saw. It was built on `IMAGE`."""
    sides = {IMAGE: long_side(resolution), WHOLE: side_for(method, resolution)}
    needed = in_order([method])
    seen = {s: shrink(image, side) if side else image for s, side in sides.items() if s in needed}
    return compute(method, seen)


def matte_side(method: str | Callable[..., Any], stage: Stage) -> int | None:
    """The long side up to which a method's map may be true alpha, or None for any.

    No built-in method's is, and a network's is only enlarged beyond the size of its input.
    """
    return 0 if is_built_in(method) else stage.input_side
