"""Where every model is loaded, once in each process, and called, with a checked result."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from saliency_tasks.arrays import Image, Map, quantise
from saliency_tasks.stage import Stage

Predictor: TypeAlias = Callable[[Image], Any]

ONE_AT_A_TIME = threading.RLock()
"""Held while any model loads, and while a Python model runs from its files."""


@dataclass(frozen=True)
class Model:
    """A stage's function that loads its predictor when it first meets an image.

    Attributes:
        fingerprint: Covers the code, the weights and the parameters.
        load: Holds all that it needs, since a worker may see none of the user's files.
        origin: Tells apart loaded models that are alike but may open other files by themselves.
    """

    name: str
    fingerprint: str
    load: Callable[[], Predictor] = field(compare=False)
    origin: str = ""

    def stage(self, image: Stage) -> Stage:
        return Stage(self.name, self, (image,), fingerprint=self.fingerprint)

    def predictor(self) -> Predictor:
        with ONE_AT_A_TIME:
            return _loaded(self)

    def __call__(self, image: Image) -> Map:
        # A copy, since the other methods read the same pixels.
        return checked_map(self.predictor()(image.copy()), image.shape[:2], self.name)


@lru_cache(maxsize=32)
def _loaded(model: Model) -> Predictor:
    return model.load()


def unload_models() -> None:
    """Free the memory and the files of this process's models. They load again if called."""
    _loaded.cache_clear()


def checked_map(result: Any, shape: tuple[int, ...], name: str) -> Map:
    """A model's result as a map of `shape`, not stretched. Axes of length 1 may come and go."""
    what = f"the map of the model {name}"
    try:
        values = np.asarray(result)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{what} is not an array: {error}") from error
    if values.dtype == object:
        raise ValueError(f"{what} is not an array but {type(result).__name__}")
    if values.squeeze().shape != tuple(side for side in shape if side != 1):
        raise ValueError(f"{what} has shape {values.shape}, but the image's is {shape}")
    # A copy, since a model may fill the same buffer for its next image.
    return quantise(values.reshape(shape), what).copy()
