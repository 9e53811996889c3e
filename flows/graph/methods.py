"""A job's stage graph: for each method, its map, its scores and its boxes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from flows.errors import BadSettings
from flows.graph.extras import extras_of
from flows.graph.sources import is_lit
from flows.graph.stages import IMAGE, PHOTO, boxes_of, image_at, ready_maps, scores_of
from flows.settings import READY_MAPS, Job, MethodSpec
from saliency_tasks.lighting import Light
from saliency_tasks.models.model import Trials
from saliency_tasks.registry import METHODS, build_method
from saliency_tasks.stage import Stage


@dataclass(frozen=True)
class Method:
    name: str
    map: Stage
    scores: Stage
    boxes: Stage
    lights: np.ndarray  # numbers of the job's lights under which it has maps
    extras: tuple[Stage, ...] = ()  # that add columns to its scores

    @classmethod
    def around(cls, name: str, saliency: Stage, job: Job) -> "Method":
        return cls(
            name,
            saliency,
            scores := scores_of(saliency, stretch=job.stretch),
            boxes_of(saliency, job.crop),
            lights_for(name, saliency, job.lights),
            extras_of(scores, job.metrics, breakdown=job.breakdown),
        )


def build_methods(job: Job, trials: Trials) -> list[Method]:
    with trials.deferring():
        return [Method.around(spec.name, map_stage(spec, job), job) for spec in job.methods]


def has_own_models(job: Job) -> bool:
    built_in = (*METHODS, READY_MAPS)
    return any(spec.method not in built_in or "of" in spec.params for spec in job.methods)


def map_stage(spec: MethodSpec, job: Job) -> Stage:
    if spec.method == READY_MAPS:
        return ready_maps(spec.name)
    image = replace(image_at(job.long_side), whole=None if job.resolution else image_at(None))
    try:
        return build_method(spec.method, image, **spec.params)
    except ValueError as error:
        raise BadSettings(str(error)) from error


def lights_for(name: str, saliency: Stage, lights: Sequence[Light]) -> np.ndarray:
    """Ready maps were made in normal light. Scored under others, they would seem steady."""
    if is_lit(saliency):
        return np.arange(len(lights))
    if Light() not in lights:
        raise BadSettings(f"the ready maps of {name} stand for normal light: add gain 1")
    return np.array([lights.index(Light())])


def keep_policy(job: Job) -> Callable[[Stage], bool]:
    """Which results are stored on the way. What the job asks for always is."""
    if job.keep == "scores":
        return lambda stage: False
    pixels = (PHOTO.name, IMAGE.name) if job.keep == "pixels" else ()  # in any edition
    return lambda stage: stage.stored or stage.name in pixels
