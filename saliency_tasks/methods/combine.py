"""Other methods' maps, combined pixel by pixel and stretched.

The inputs are the members' own last stages, so their stored maps are reused.
"""

from collections.abc import Callable
from typing import Annotated, TypeAlias

import numpy as np
from annotated_types import MinLen

from saliency_tasks.arrays import Map, resize, to_map
from saliency_tasks.fastmap import fastmap
from saliency_tasks.registry import Method, build_method
from saliency_tasks.stage import Stage

Members: TypeAlias = Annotated[tuple[Method, ...], MinLen(2)]


def build_mean(image: Stage, *, of: Members) -> Stage:
    return _combine("mean", mean, image, of)


def build_product(image: Stage, *, of: Members) -> Stage:
    return _combine("product", product, image, of)


def build_fastmap(image: Stage, *, of: Members) -> Stage:
    return _combine("fastmap", main_axis, image, of)


def _combine(name: str, function: Callable[..., Map], image: Stage, members: Members) -> Stage:
    stages = (build_method(member, image) for member in members)
    return Stage(name, function, tuple(sorted(stages, key=lambda stage: stage.recipe)))


def _alike(maps: tuple[Map, ...]) -> tuple[Map, ...]:
    """At the size of the largest, since a user's model may have seen more than the others."""
    return tuple(resize(each, max(other.shape for other in maps)) for each in maps)


def mean(*maps: Map) -> Map:
    return to_map(np.stack(_alike(maps)).sum(axis=0, dtype=np.float32))


def product(*maps: Map) -> Map:
    return to_map(np.prod(_alike(maps), axis=0, dtype=np.float64))


def main_axis(*maps: Map) -> Map:
    """FastMap of each pixel's values to one dimension, turned so that it rises with their sum."""
    maps = _alike(maps)
    points = np.stack(maps, axis=-1, dtype=np.float32).reshape(-1, len(maps))
    axis = fastmap(points)[:, 0]
    rising = ((axis - axis.mean()) @ points).sum() >= 0
    return to_map((axis if rising else -axis).reshape(maps[0].shape))
