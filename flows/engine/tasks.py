"""A batch as Dask tasks: one opens it, one runs each stage, and one closes it."""

import secrets
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from itertools import islice
from typing import Any, TypeVar

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from flows.engine.batches import Use, bytes_in_flight, new_bytes, uses_of
from flows.engine.failures import Failure, Failures, describe
from flows.engine.identify import read_new_files
from flows.engine.partition import Kit, Partition, Tally, Variant
from flows.engine.planner import Step, make_plan
from flows.engine.watchdog import end_worker, watched
from flows.engine.workers import Graph
from flows.graph.sources import LIGHT, File, Loader, is_lit, keys_of, persistently, shelf_of
from saliency_tasks.stage import Stage
from storage.cache import Pack, find_keys
from storage.cache.index import read_or_drop
from storage.errors import StorageFault
from storage.folder.inputs import add_witnesses
from storage.overlap import overlapped

Value = TypeVar("Value")

OVERDRAFT = 3  # how many times its budget a batch may turn out to need
_THIS_PROCESS = secrets.token_hex(8)  # not its number, which two containers may share


@dataclass(repr=False)
class Batch:
    """Some rows of a partition, on their way through the tasks."""

    get_kit: Callable[[], Kit]
    partition: Partition
    uses: Mapping[str, Use]  # by recipe: the tasks that it has
    most_bytes: float
    witnesses: Sequence[str]  # see `add_witnesses`
    driver: str = field(default_factory=lambda: _THIS_PROCESS)
    contents: Mapping[str, Mapping[int, bytes]] = field(default_factory=dict)  # of its new files
    steps: Mapping[str, Step] = field(default_factory=dict)  # by recipe
    cost: float = 0

    def __sizeof__(self) -> int:
        return sum(len(data) for files in self.contents.values() for data in files.values())

    def file(self, source: Stage, row: int) -> File:
        content = self.contents[source.name].get(row)
        return self.partition.samples.files[source.name].file(row, content)

    def check_memory(self, error: BaseException) -> None:
        """End a worker that has run out of memory, unless it is a thread of the driver."""
        if isinstance(error, MemoryError) and self.driver != _THIS_PROCESS:
            end_worker()


@dataclass
class Outcome:
    """What became of one step of a batch."""

    tally: Tally = field(default_factory=Tally)
    failed: dict[int, str] = field(default_factory=dict)  # reasons by row
    met_damage: bool = False


@dataclass
class Results:
    """A step's values. Outcomes flow down with them, so that no task waits only to report."""

    recipe: str
    values: dict[Variant, Any]
    outcomes: dict[str, Outcome]  # by recipe

    def __sizeof__(self) -> int:
        # Dask keeps a task beside its largest inputs.
        return sum(getattr(v, "nbytes", None) or sys.getsizeof(v) for v in self.values.values())


@dataclass(frozen=True)
class BatchReport:
    """What the driver learns of a batch, by the batch's own rows."""

    files: dict[str, np.ndarray]  # the `columns` of each source
    failures: Failures
    tally: Tally
    again: np.ndarray  # whether a row must be planned again
    cost: float


def batch_graph(batch: Batch, stages: Mapping[str, Stage], token: str) -> Graph:
    """One task for each stage that may have work in the batch, named after the stage."""

    def key(stage: Stage) -> tuple[str, str]:
        return f"{stage.name}-{stage.recipe[:8]}", token

    opened, closed = ("read", token), ("report", token)
    tasks, ends = [Task(opened, open_batch, DataNode(None, batch))], {}
    for recipe, use in batch.uses.items():
        stage = ends[recipe] = stages[recipe]
        inputs = [s for s in stage.inputs if s.function and use == Use.COMPUTE]
        references = (TaskRef(key(upstream)) for upstream in inputs)
        tasks.append(Task(key(stage), run_step, TaskRef(opened), recipe, *references))
        for upstream in inputs:
            ends.pop(upstream.recipe, None)
    last = (TaskRef(key(stage)) for stage in ends.values())
    tasks.append(Task(closed, close_batch, TaskRef(opened), *last))
    needy = [stages[recipe] for recipe, use in batch.uses.items() if use == Use.COMPUTE]
    resources = {key(stage): stage.resources for stage in needy if stage.resources}
    return Graph({task.key: task for task in tasks}, closed, resources)


def _on_worker(task: Callable[..., Value]) -> Callable[..., Value]:
    @wraps(task)
    def call(batch: Batch, *arguments: Any) -> Value:
        batch.partition.kit = batch.get_kit()
        try:
            return task(batch, *arguments)
        except MemoryError as error:  # in reading or writing a pack, or in a sink
            batch.check_memory(error)
            raise

    return call


@_on_worker
def open_batch(batch: Batch) -> Batch:
    """Read the new files, and only then plan, since their hashes say what is stored."""
    partition, kit = batch.partition, batch.partition.kit
    kit.store.check_still_there()  # which also waits out an outage, with no deadline
    was_new, held = partition.samples.is_new, new_bytes(partition.samples)
    add_witnesses(batch.witnesses)
    with watched(kit.deadline) as renew:
        renew()
        batch.contents = read_new_files(partition, renew)
    plan = make_plan(partition, kit.outputs)
    partition.tally.reused += plan.reused_by_name(was_new)
    costs = bytes_in_flight(plan, partition.samples) + held
    batch.cost = float(costs.sum())
    if any(uses_of(step).max() > batch.uses.get(s.recipe, 0) for s, step in plan.steps.items()):
        partition.pending[:] = False  # a pack has gone since the tasks were chosen
    partition.pending &= np.cumsum(costs) - costs <= OVERDRAFT * batch.most_bytes
    if not partition.pending.all():
        plan = make_plan(partition, kit.outputs)
    batch.steps = {stage.recipe: step for stage, step in plan.steps.items()}
    return batch


@_on_worker
def close_batch(batch: Batch, *last: Results) -> BatchReport:
    partition, tally = batch.partition, batch.partition.tally
    again, outcomes = ~partition.pending, _outcomes_of(last)
    for recipe, outcome in outcomes.items():
        tally += outcome.tally
        again |= outcome.met_damage
        for row, reason in outcome.failed.items():
            partition.failures.add(row, recipe, Failure(partition.kit.stages[recipe].name, reason))
    twins = partition.samples.first_twins()  # are computed once, so they fail together
    partition.failures.copy_from(partition.failures, np.arange(len(twins)), twins)
    files = {name: each.columns for name, each in partition.samples.files.items()}
    return BatchReport(files, partition.failures, tally, again, batch.cost)


@_on_worker
def run_step(batch: Batch, recipe: str, *inputs: Results) -> Results:
    partition, outcome = batch.partition, Outcome()
    results = Results(recipe, {}, {**_outcomes_of(inputs), recipe: outcome})
    if not (step := batch.steps.get(recipe)):
        return results
    stage, start = partition.kit.stages[recipe], time.perf_counter()
    computed = _compute(stage, batch, inputs, outcome)
    if not step.sink:
        results.values = values = dict(computed)
        if kept := [variant for variant in values if step.keep[variant]]:
            keys = keys_of(stage, partition.key_parts, *np.array(kept).T)
            pack = Pack.of(keys, [values[each] for each in kept])
            partition.kit.store.write(shelf_of(stage), pack, partition.part)
            outcome.tally.shelves[shelf_of(stage)] += 1
        values.update(_read(stage, step, partition, outcome))
    elif not any(each.met_damage for each in results.outcomes.values()):  # else it comes again
        with closing(computed):  # or a sink that raises would leave the watchdog armed
            step.sink(computed)
    outcome.tally.seconds[stage.name] += time.perf_counter() - start  # type: ignore[assignment]
    return results


def _outcomes_of(steps: Sequence[Results]) -> dict[str, Outcome]:
    return {recipe: outcome for step in steps for recipe, outcome in step.outcomes.items()}


def _compute(
    stage: Stage, batch: Batch, inputs: Sequence[Results], outcome: Outcome
) -> Generator[tuple[Variant, Any], None, None]:
    """Leaves out variants whose inputs failed, and records those that fail here."""
    calls = _calls(stage, batch, {results.recipe: results.values for results in inputs})
    with watched(batch.partition.kit.deadline) as renew:
        renew()
        while group := dict(islice(calls, stage.batch or 1)):
            renew()
            for variant, value in _call(stage, group, batch, outcome):
                outcome.tally.computed[stage.name] += 1
                yield variant, value


def _call(
    stage: Stage, group: Mapping[Variant, list[Any]], batch: Batch, outcome: Outcome
) -> list[tuple[Variant, Any]]:
    """A group that fails is halved, so that a bad image costs only its own row."""
    try:
        return list(zip(group, persistently(stage.for_each, list(group.values())), strict=True))
    except StorageFault:
        raise
    except BaseException as error:  # a model may call sys.exit
        if len(group) == 1:
            batch.check_memory(error)
            outcome.failed.setdefault(next(iter(group))[0], describe(error))
            return []
    calls, half = list(group.items()), len(group) // 2
    halves = (dict(calls[:half]), dict(calls[half:]))
    return [result for part in halves for result in _call(stage, part, batch, outcome)]


def _calls(
    stage: Stage, batch: Batch, inputs: Mapping[str, Mapping[Variant, Any]]
) -> Iterator[tuple[Variant, list[Any]]]:
    """Each variant to compute, with its arguments."""
    variants = np.argwhere(batch.steps[stage.recipe].compute).tolist()
    if not variants:  # a step that only reads is given no inputs
        return
    arguments = [_reader(upstream, batch, inputs) for upstream in stage.inputs]
    if isinstance(stage, Loader):
        rows = dict.fromkeys(sample for sample, _ in variants)
        arguments[0] = _fetching_ahead([batch.file(stage.inputs[0], row) for row in rows])
    for sample, light in variants:
        try:
            given = [argument(sample, light) for argument in arguments]
        except KeyError:
            continue
        yield (sample, light), given


def _reader(
    stage: Stage, batch: Batch, inputs: Mapping[str, Mapping[Variant, Any]]
) -> Callable[[int, int], Any]:
    if stage == LIGHT:
        return lambda sample, light: batch.partition.kit.lights[light]
    if stage.function is None:
        return lambda sample, light: batch.file(stage, sample)
    values, lit = inputs[stage.recipe], is_lit(stage)
    return lambda sample, light: values[sample, light if lit else 0]


def _fetching_ahead(files: Sequence[File]) -> Callable[[int, int], File]:
    """Waiting for an object store would take longer than decoding what it sends."""
    fetched = overlapped(files[0].url, File.fetched, files, ahead=8)
    next_file = lru_cache(1)(lambda sample: next(fetched))  # a sample's lights follow one another
    return lambda sample, light: next_file(sample)


def _read(
    stage: Stage, step: Step, partition: Partition, outcome: Outcome
) -> Iterator[tuple[Variant, Any]]:
    shelf = partition.kit.store.shelf(shelf_of(stage))
    for number in np.unique(step.packs[step.packs >= 0]).tolist():
        if (pack := read_or_drop(shelf, step.pack_ids[number])) is None:
            outcome.met_damage = True
            continue
        samples, lights = np.nonzero(step.packs == number)
        rows = find_keys(keys_of(stage, partition.key_parts, samples, lights), pack.keys)
        for sample, light, row in zip(samples.tolist(), lights.tolist(), rows, strict=True):
            yield (sample, light), pack[row].copy()  # a view would hold the whole pack
