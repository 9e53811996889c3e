"""The stages that add columns to `scores.parquet` when asked for: extra metrics, and traits."""

from collections.abc import Sequence

import numpy as np

from flows.graph.sources import IMAGE_FILE, File, Loader
from saliency_tasks.arrays import Array
from saliency_tasks.metrics import PreparedMask
from saliency_tasks.metrics.extras import (
    PreparedExtras,
    evaluate_extras,
    extras_among,
    prepare_extras,
)
from saliency_tasks.metrics.traits import brightness, object_traits
from saliency_tasks.stage import Stage, in_order
from storage.decoding import decode_image

_TRAITS = {"mask.objects": ["object_count", "centre_distance"], "brightness": ["brightness"]}


def prepare(mask: PreparedMask, *, metrics: Sequence[str]) -> PreparedExtras:
    return prepare_extras(mask.inside, metrics)


def describe_objects(mask: PreparedMask) -> Array:
    return object_traits(mask.inside)


def load_brightness(file: File) -> Array:
    return np.array([brightness(decode_image(file.read(), at_least=32))])


def extras_of(scores: Stage, metrics: Sequence[str], *, breakdown: bool) -> tuple[Stage, ...]:
    """Those that go with a method's stage of scores."""
    (saliency, mask), stages = scores.inputs, []
    if names := extras_among(metrics):
        prepared = Stage("mask.extra", prepare, (mask,), {"metrics": names}, stored=False)
        stages.append(Stage("evaluate.extra", evaluate_extras, (saliency, prepared), scores.params))
    if breakdown:
        stages.append(Stage("mask.objects", describe_objects, (mask,)))
        if IMAGE_FILE in in_order([mask]):
            stages.append(Loader("brightness", load_brightness, (IMAGE_FILE,)))
    return tuple(stages)


def columns_of(extra: Stage) -> list[str]:
    return _TRAITS.get(extra.name) or extra.inputs[1].params["metrics"]
