"""Finding the edition of each of a job's stages, before anything is planned."""

from collections import ChainMap
from collections.abc import Callable, Sequence, Set
from contextlib import suppress
from dataclasses import replace

import numpy as np
from dask.task_spec import DataNode, Task

from flows.engine.dispatch import dispatch
from flows.engine.engine import Engine
from flows.engine.partition import Kit, Output
from flows.engine.watchdog import WorkerDied, watched
from flows.engine.workers import Graph
from flows.graph.editions import Editions
from flows.graph.methods import Method, has_own_models
from flows.graph.probes import (
    AGAIN,
    LARGE,
    SMALL,
    Probe,
    Question,
    answer,
    boxes_probe,
    extra_probe,
    light_probe,
    method_probes,
    resized_picture,
    scores_probe,
)
from flows.graph.stages import resolution_of
from flows.settings.job import Job
from saliency_tasks.arrays import Array, fitted_shape
from saliency_tasks.models.devices import GPU, on_gpu
from saliency_tasks.models.model import unload_models
from saliency_tasks.stage import Stage, in_order
from storage.cache.editions import FIRST, Answers, ProbeRecords, record_name
from storage.cache.packs import new_id
from storage.decoding import picture_size
from storage.errors import BadInput
from storage.folder.inputs import read_input
from storage.overlap import overlapped

UNCHECKED = "unchecked-"  # starts an edition that has no record, so that no other run finds it


class Prober:
    """The workers' answers decide, as they do the computing. `recall` may spare asking them."""

    def __init__(
        self, job: Job, methods: Sequence[Method], engine: Engine, examples: Sequence[str]
    ) -> None:
        """`examples` are some of the job's images, and may still be growing."""
        self._job, self._methods, self._engine, self._examples = job, methods, engine, examples
        probes = [probe for method in methods for probe in method_probes(method.map)]
        probes += [light_probe(light) for light in job.lights if not light.is_neutral]
        probes += [scores_probe(stretch=job.stretch), boxes_probe()]
        probes += [extra_probe(extra, m.map) for m in methods for extra in m.extras]
        self._probes = list(dict.fromkeys(probes))
        self.records: dict[str, str] = {}  # as in `Editions`

    def recall(self) -> bool:
        """Try the probes in this process. Returns whether the store knows all their answers.

        Only built-in methods answer here as on a worker, which has the same source and weights.
        """
        if has_own_models(self._job):
            return False
        stored = self._stored()
        if not all(stored.values()):
            return False
        try:
            answers = self._answers(answer, repeat=False)
        finally:
            unload_models()
        found = {probe.shelf: _agreeing(probe, answers[probe], stored[probe]) for probe in stored}
        if all(found.values()):
            self.records = found
        return bool(self.records)

    def settle(self) -> list[Method]:
        """The methods in their editions. The engine's lights get theirs too."""
        engine = self._engine
        if not self.records:
            answers, stored = self._answers(self._ask_workers, repeat=True), self._stored()
            self.records = {p.shelf: self._record(p, answers[p], stored[p]) for p in self._probes}
        editions = Editions(engine.kit.store, self.records)
        engine.kit = replace(engine.kit, light_editions=editions.of_lights(self._job.lights))
        return [editions.method(method) for method in self._methods]

    def _stored(self) -> dict[Probe, dict[str, Answers]]:
        store = self._engine.kit.store
        read = overlapped(
            store.root, lambda p: ProbeRecords(store, p.shelf).read_all(), self._probes
        )
        return dict(zip(self._probes, read, strict=True))

    def _answers(
        self, ask: Callable[[list[Question]], Sequence[Array | None]], *, repeat: bool
    ) -> dict[Probe, dict[str, Array]]:
        answers: dict[Probe, dict[str, Array]] = {probe: {} for probe in self._probes}

        def gather(pairs: list[tuple[Probe, str]]) -> None:
            given = ask([(probe.stage, picture) for probe, picture in pairs])
            for (probe, picture), values in zip(pairs, given, strict=True):
                if values is not None:
                    answers[probe][picture] = values

        gather([(p, name) for p in self._probes for name in p.pictures if repeat or name != AGAIN])
        if not all(answers.values()) and (size := self._size_of_an_image()):
            sides = {p: resolution_of(p.stage) or max(size) for p in answers if not answers[p]}
            gather([(p, resized_picture(fitted_shape(size, side))) for p, side in sides.items()])
        return answers

    def _size_of_an_image(self) -> tuple[int, int] | None:
        for url in self._examples:
            with suppress(BadInput, FileNotFoundError):
                return picture_size(read_input(url))
        return None

    def _ask_workers(self, questions: list[Question]) -> list[Array | None]:
        """A question that crashes or hangs its worker has no answer."""
        engine = self._engine
        answers: list[Array | None] = [None] * len(questions)
        is_large = np.array([picture == LARGE for _, picture in questions])
        (asked_of := Output()).stages = [stage for stage, _ in questions]

        def say_awaited(rows: np.ndarray, seconds: float) -> None:
            engine.note_wait("the probe pictures", seconds)

        engine.workers.start()
        with engine.workers.share(replace(engine.kit, outputs=[asked_of])) as kit:
            needs = [_needs(stage, engine.workers.offered) for stage in asked_of.stages]
            # A task for each picture size, and apart for what needs a device.
            kinds = is_large + 2 * np.array([bool(each) for each in needs])
            batches = [np.flatnonzero(kinds == kind) for kind in np.unique(kinds)]

            def graph_of(rows: np.ndarray, token: str) -> Graph:
                asked = [(questions[row][0].recipe, questions[row][1]) for row in rows]
                key, needed = ("probe", token), dict(ChainMap(*(needs[row] for row in rows)))
                task = Task(key, answer_on_worker, kit, DataNode(None, asked), GPU in needed)
                return Graph({key: task}, key, {key: needed} if needed else {})

            for rows, given in dispatch(engine.workers, batches, graph_of, say_awaited):
                if not isinstance(given, WorkerDied):
                    for row, values in zip(rows, given, strict=True):
                        answers[row] = values
        return answers

    def _record(self, probe: Probe, answers: dict[str, Array], stored: dict[str, Answers]) -> str:
        """The name of the record that agrees with `answers`, which is written if there is none."""
        engine, stage = self._engine, probe.stage.name
        again = {SMALL: answers.pop(AGAIN)} if AGAIN in answers else {}
        if not answers or (again and probe.distance(again, answers) > 1):
            fault = "gives random results" if answers else "fails on every probe picture"
            engine.progress.note(f"{stage} {fault}, so no run can reuse another's results of it.")
            return UNCHECKED + new_id()
        records, name = ProbeRecords(engine.kit.store, probe.shelf), record_name(answers)
        if not stored:
            if engine.kit.read_only:
                return FIRST + name
            # There are no locks. Of two runs that claim the shelf at once, at least one sees the
            # other's claim here, and leaves the shelf if they disagree.
            records.write(FIRST + name, answers)
            stored = records.read_all()
        if found := _agreeing(probe, answers, stored):
            return found
        if not engine.kit.read_only:
            records.write(name, answers)
            engine.progress.note(
                f"{stage} has changed: it answers otherwise on the probe pictures."
            )
        return name


def _needs(stage: Stage, offered: Set[str]) -> dict[str, float]:
    """Of all on the way to a stage, since one task computes all of that."""
    needs = (dict(each.resources) for each in in_order([stage]) if each.is_served_by(offered))
    return dict(ChainMap(*needs))


def answer_on_worker(
    get_kit: Callable[[], Kit], asked: Sequence[tuple[str, str]], has_gpu: bool
) -> list[Array | None]:
    kit = get_kit()
    with watched(kit.deadline) as renew, on_gpu(has_gpu):
        return answer(((kit.stages[recipe], picture) for recipe, picture in asked), renew)


def _agreeing(probe: Probe, answers: Answers, stored: dict[str, Answers]) -> str:
    """The name of the closest record that agrees with `answers`, or "" if none does."""
    distances = {name: probe.distance(answers, other) for name, other in stored.items()}
    # Nobody can tell whose results are on a shelf with claims that disagree.
    is_disputed = any(distances[name] > 1 for name in stored if name.startswith(FIRST))
    usable = [
        name
        for name in stored
        if distances[name] <= 1 and not (is_disputed and name.startswith(FIRST))
    ]
    return min(usable, key=distances.__getitem__, default="")
