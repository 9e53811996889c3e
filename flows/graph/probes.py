"""Noticing changes that no recipe shows, from what stages answer on a few probe pictures.

An environment variable, an upgraded library or an edit with no new version changes a stage's
results and leaves its recipe alone. So each way of answering is an *edition*, with a shelf of its
own. This file says what is asked, and when two answers agree.

The two pictures are drawn. Changing them, or how answers are sampled, outdates every store.
"""

import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from flows.graph.sources import (
    IMAGE_FILE,
    LIGHT,
    MASK_FILE,
    File,
    digest_of,
    is_lit,
    persistently,
    shelf_of,
)
from flows.graph.stages import IMAGE, MASK, PHOTO, boxes_of, is_photo, scores_of
from saliency_tasks.arrays import Array, Image, Map, Mask, resize
from saliency_tasks.lighting import Light, apply_light
from saliency_tasks.stage import Stage, compute, in_order
from storage.cache.editions import Answers
from storage.decoding import decode_image, encode_png, picture_size

LARGE = "large"  # above the working size, for what depends on a picture's size
SMALL = "small"
AGAIN = f"{SMALL} again"

# What rounding may do, as between two processors. For maps, see `Stage.rounding`.
CHANGED_LABELS = 0.02  # as a share
RELATIVE_ERROR = 1e-5  # of each value of an exact probe


@dataclass(frozen=True)
class Probe:
    """`is_exact` says that no rounding reaches the stage's inputs, so the least change counts."""

    stage: Stage
    pictures: tuple[str, ...] = (LARGE, SMALL, AGAIN)
    is_exact: bool = False

    @property
    def shelf(self) -> str:
        return shelf_of(self.stage)

    def distance(self, answers: Answers, others: Answers) -> float:
        """At most 1 if they agree. Pictures that either failed on do not count, but one must."""
        rounding = max(stage.rounding for stage in in_order([self.stage]))
        measure = _exact_distance if self.is_exact else partial(_distance, rounding=rounding)
        pairs = [(answers[name], others[name]) for name in answers.keys() & others.keys()]
        if any(a.shape != b.shape or a.dtype != b.dtype for a, b in pairs):
            return math.inf
        return max((measure(a, b) for a, b in pairs if a.size), default=0 if pairs else math.inf)


Question: TypeAlias = tuple[Stage, str]  # with the name of a picture


def method_probes(saliency: Stage) -> list[Probe]:
    """One for the map and for each stored stage on its way, since other methods may share those."""
    if not is_lit(saliency):  # ready maps are files, whose hashes say all
        return []
    stages = in_order([saliency])
    return [
        Probe(stage) for stage in stages if stage.stored or is_photo(stage) or stage == saliency
    ]


def light_probe(light: Light) -> Probe:
    """Noise is seeded from the pixels, so this takes a picture that no resizing has rounded."""
    params = {"kind": light.kind, "level": light.level}
    return Probe(Stage(f"{IMAGE.name}.{light.label}", _relit, (PHOTO,), params), (SMALL,))


def scores_probe(*, stretch: bool) -> Probe:
    return Probe(scores_of(_ROUGH_MAP, stretch=stretch), (SMALL,), is_exact=True)


def extra_probe(extra: Stage, saliency: Stage) -> Probe:
    inputs = tuple(_ROUGH_MAP if stage == saliency else stage for stage in extra.inputs)
    return Probe(replace(extra, inputs=inputs), (SMALL,), is_exact=True)


def boxes_probe() -> Probe:
    return Probe(boxes_of(_ROUGH_MAP, ["1:1", "3:1", "2:5"]), (SMALL,), is_exact=True)


def resized_picture(shape: tuple[int, int]) -> str:
    """The name of a picture for a model that takes only one size."""
    return f"{LARGE} {shape[0]} {shape[1]}"


def answer(
    questions: Iterable[Question], before_each: Callable[[], None] = lambda: None
) -> list[Array | None]:
    """An even sample of each result's values, or None where the stage fails."""
    known: dict[str, dict[Stage, Any]] = {}
    answers: list[Array | None] = []
    for stage, picture in questions:
        before_each()
        sources = known.setdefault(picture, dict(_sources(picture)))
        answers.append(None)
        # A model may well refuse such a picture. Its real faults show on the real ones.
        with suppress(Exception, SystemExit):
            values = np.asarray(persistently(compute, stage, sources)).ravel()
            if values.dtype.kind in "biuf":
                # The step has no factor in common with three channels, or with usual widths.
                answers[-1] = np.nan_to_num(values[:: 1 + 6 * (values.size // 50_000)])
    return answers


def _distance(values: Array, others: Array, *, rounding: float) -> float:
    if values.dtype != np.uint8 and values.dtype.kind != "f":
        return float(np.mean(values != others)) / CHANGED_LABELS
    level = 1 if values.dtype == np.uint8 else float(np.abs(others).max()) / 255 or 1e-9
    levels = np.abs(values.astype(np.float64) - others) / level
    return float(np.maximum(levels - 1, 0).mean()) / rounding


def _exact_distance(values: Array, others: Array) -> float:
    return float((np.abs(values - others) / (np.abs(others) + 1e-3)).max()) / RELATIVE_ERROR


@lru_cache(maxsize=8)
def _sources(picture: str) -> dict[Stage, Any]:
    name, *words = picture.split()
    content = Path(__file__).with_name(f"{name}.jpg").read_bytes()
    if shape := tuple(int(word) for word in words if word.isdigit()):
        content = encode_png(resize(decode_image(content), shape))
    height, width = picture_size(content)
    # A diamond off the centre, with a soft edge.
    y, x = np.ogrid[:height, :width]
    inside = height // 3 - abs(y - 2 * height // 5) - abs(x - 3 * width // 5)
    mask = encode_png((128 + 9 * inside).clip(0, 255).astype(np.uint8))
    files = {IMAGE_FILE: content, MASK_FILE: mask}
    return {
        LIGHT: Light(),
        **{key: File(picture, digest_of(data), height, width, data) for key, data in files.items()},
    }


def _relit(image: Image, *, kind: str, level: float) -> Image:
    return apply_light(image, Light(kind, level))


def _rough_map(mask: Mask) -> Map:
    """Half the mask's size, in multiples of 16: enlarging it then rounds nothing."""
    near = np.roll(mask[::2, ::2], (3, -5), (0, 1))
    y, x = np.indices(near.shape)
    return (16 * (1 + 6 * near + (x // 3 + y * y // 7) % 5 + 3 * (x + y < 12))).astype(np.uint8)


_ROUGH_MAP = Stage("rough", _rough_map, (MASK,), stored=False)
