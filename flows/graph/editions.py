"""A run's editions, put into its stages and its lights."""

import socket
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from flows.graph.methods import Method
from flows.graph.probes import (
    LARGE,
    Probe,
    answer,
    boxes_probe,
    extra_probe,
    light_probe,
    scores_probe,
)
from flows.graph.stages import is_photo
from saliency_tasks.lighting import Light
from saliency_tasks.models.model import unload_models
from saliency_tasks.stage import Stage, in_order
from storage.cache import Store
from storage.cache.editions import Answers, ProbeRecords, edition_of

# A false alarm on a worker fails images, where one at the start of a run costs only time.
WORKER_SLACK = 10


@dataclass(frozen=True)
class Editions:
    """`records` names the probe record that a run goes by, for the shelf of each probe.

    A probe that it lacks, as in a run from before there were probes, has its first edition.
    """

    store: Store
    records: Mapping[str, str]

    def of(self, probe: Probe) -> str:
        return edition_of(self.records.get(probe.shelf, ""))

    def of_lights(self, lights: Sequence[Light]) -> dict[Light, str]:
        return {light: edition for light in lights if (edition := self.of(light_probe(light)))}

    def method(self, declared: Method) -> Method:
        saliency = self.stage(declared.map)

        def after_map(stage: Stage, probe: Probe) -> Stage:
            inputs = tuple(saliency if each == declared.map else each for each in stage.inputs)
            return replace(stage, inputs=inputs, edition=self.of(probe))

        scores = after_map(declared.scores, scores_probe(stretch=declared.scores.params["stretch"]))
        boxes = after_map(declared.boxes, boxes_probe())
        extras = tuple(after_map(each, extra_probe(each, declared.map)) for each in declared.extras)
        return replace(declared, map=saliency, scores=scores, boxes=boxes, extras=extras)

    def stage(self, declared: Stage) -> Stage:
        """An edition is part of a recipe, so all that follows a changed stage changes too."""
        made: dict[Stage, Stage] = {}
        for stage in in_order([declared]):
            probe, function = Probe(stage), stage.function
            # To check what follows a model, the workers that feed its GPU would have to load it.
            follows_model = any(each.resources for each in in_order(stage.inputs))
            is_checked = not is_photo(stage) and not follows_model
            if function and is_checked and (record := self.records.get(probe.shelf)):
                function = _Checked(function, probe, ProbeRecords(self.store, probe.shelf), record)
            inputs = tuple(made[upstream] for upstream in stage.inputs)
            made[stage] = replace(stage, function=function, inputs=inputs, edition=self.of(probe))
        return made[declared]


@dataclass
class _Checked:
    """A stage's function that works only in a process where it answers as its edition did.

    That keeps out a worker with another environment, and an `export` after the model has changed.
    """

    function: Callable[..., Any]
    probe: Probe
    records: ProbeRecords
    record: str

    def __call__(self, *values: Any, **params: Any) -> Any:
        if self._has_changed:
            raise ValueError(
                f"{self.probe.stage.name} answers otherwise on {socket.gethostname()} than when "
                "the run began: give all workers the same files, libraries and environment "
                "variables, and run the job again"
            )
        return self.function(*values, **params)

    @cached_property
    def _has_changed(self) -> bool:
        recorded = self.records.read(self.record)
        picture = LARGE if LARGE in recorded else min(recorded, default=None)
        if not picture or not (found := self._ask(picture)):
            return False  # whatever is wrong shows on the job's own images
        if self.probe.distance(found, recorded) <= WORKER_SLACK:
            return False
        # A model that disagrees with itself, in each call or each time it loads, is just random.
        for _ in range(3):
            unload_models()
            if self.probe.distance(self._ask(picture), found) > 1:
                return False
        return True

    def _ask(self, picture: str) -> Answers:
        (values,) = answer([(self.probe.stage, picture)])
        return {} if values is None else {picture: values}
