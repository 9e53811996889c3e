"""A callable that the caller holds, such as a notebook's, as a method."""

import pickle
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from saliency_tasks.arrays import Image, Map
from saliency_tasks.models.model import Model, Predictor, checked_map
from saliency_tasks.models.python.bundle import bundled
from saliency_tasks.models.python.call import Call, Locate
from saliency_tasks.models.python.pickling import pickled
from saliency_tasks.models.python.survey import Survey
from saliency_tasks.stage import Stage


def live_stage(image: Stage, target: Callable[..., Any], call: Call) -> Stage:
    if isinstance(target, type):  # the caller holds no instance, so every process makes its own
        return _copy_of(target, call).stage(image)
    predict = call.bind(target)
    try:
        copy = _copy_of(target, call)
    except Exception as error:  # an object that refuses pickling may raise anything
        return Stage(call.name, _Live(predict, call.name, error), (image,), fingerprint=uuid4().hex)
    return replace(copy.stage(image), function=_Live(predict, call.name, copy))


def _copy_of(target: Callable[..., Any], call: Call) -> Model:
    survey = Survey(target)
    return bundled(
        survey.fingerprint,
        call,
        lambda: partial(_open_pickle, pickled(target, survey.modules)),
        folders=sorted({Path(file).parent for m in survey.modules if (file := m.__file__)}),
        names=survey.names,
    ).model(survey.fingerprint)


def _open_pickle(content: bytes, call: Call, locate: Locate) -> Predictor:
    with call.loading():
        target = pickle.loads(content)
    return call.bind(target, locate)


@dataclass(frozen=True)
class _Live:
    """The caller's own object in this process. Pickled, it becomes its copy, or says why not."""

    predict: Predictor
    name: str
    copy: Model | Exception

    def __call__(self, image: Image) -> Map:
        return checked_map(self.predict(image.copy()), image.shape[:2], self.name)

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.copy, Exception):
            raise ValueError(
                f"the model {self.name} cannot be sent to workers ({self.copy}): "
                "put it in a file and pass 'file.py:function'"
            )
        return Model, (self.copy.name, self.copy.fingerprint, self.copy.load)
