"""A batch as Dask tasks: one opens it, one runs each stage, and one closes it.

A stage that runs on a GPU takes three: its worker is sent prepared inputs, and only computes.
"""

import re
import secrets
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence, Set
from contextlib import closing, contextmanager
from copy import deepcopy
from dataclasses import dataclass, field
from functools import lru_cache, wraps
from itertools import islice
from typing import Any, TypeAlias, TypeVar

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from flows.engine.batches import Use, bytes_in_flight, lights_at_once, new_bytes, uses_of
from flows.engine.failures import Failure, Failures, describe
from flows.engine.identify import read_known_members, read_new_files
from flows.engine.partition import Kit, Partition, Tally, Variant
from flows.engine.planner import Step, make_plan
from flows.engine.watchdog import end_worker, watched
from flows.engine.workers import Graph
from flows.graph.sources import LIGHT, File, Loader, is_lit, keys_of, persistently, shelf_of
from saliency_tasks.models.devices import GPU, on_gpu
from saliency_tasks.stage import Stage
from storage.cache import Pack, find_keys
from storage.cache.index import read_or_drop
from storage.errors import StorageFault
from storage.folder.inputs import add_witnesses
from storage.overlap import overlapped

Value = TypeVar("Value")
Call: TypeAlias = tuple[Variant, Sequence[Any]]  # with the arguments

OVERDRAFT = 3  # how many times its budget a batch may turn out to need
_BROKEN_DEVICE = re.compile("device-side assert|illegal memory access|unspecified launch failure")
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
        return sum(map(_bytes_of, self.values.values()))


def _bytes_of(value: Any) -> int:
    if type(value) in (list, tuple):
        return sum(map(_bytes_of, value))
    return getattr(value, "nbytes", None) or sys.getsizeof(value)


@dataclass(frozen=True)
class BatchReport:
    """What the driver learns of a batch, by the batch's own rows."""

    files: dict[str, np.ndarray]  # the `columns` of each source
    failures: Failures
    tally: Tally
    again: np.ndarray  # whether a row must be planned again
    lights_done: np.ndarray
    cost: float


def batch_graph(batch: Batch, stages: Mapping[str, Stage], token: str, offered: Set[str]) -> Graph:
    """One task for each stage that may have work in the batch, named after the stage."""

    def key(stage: Stage, part: str = "") -> tuple[str, str]:
        return f"{stage.name}{part}-{stage.recipe[:8]}", token

    opened, closed = ("read", token), ("report", token)
    tasks, ends = [Task(opened, open_batch, DataNode(None, batch))], {}
    resources = {}
    for recipe, use in batch.uses.items():
        stage = ends[recipe] = stages[recipe]
        inputs = [s for s in stage.inputs if s.function and use == Use.COMPUTE]
        given = [TaskRef(opened), recipe, *(TaskRef(key(upstream)) for upstream in inputs)]
        if use == Use.COMPUTE and stage.is_served_by(offered):
            prepared, called = key(stage, ".prepare"), key(stage, ".device")
            tasks.append(Task(prepared, prepare_step, *given))
            tasks.append(Task(called, call_on_device, batch.get_kit, TaskRef(prepared)))
            resources[called], given = stage.resources, [*given, TaskRef(called)]
        tasks.append(Task(key(stage), run_step, *given))
        for upstream in inputs:
            ends.pop(upstream.recipe, None)
    last = (TaskRef(key(stage)) for stage in ends.values())
    tasks.append(Task(closed, close_batch, TaskRef(opened), *last))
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
        batch.contents = contents = read_new_files(partition, renew)
    plan = make_plan(partition, kit.outputs)
    partition.tally.reused += plan.reused_by_name(was_new)
    costs = bytes_in_flight(plan, partition.samples) + held
    batch.cost = float(costs.sum())
    if any(uses_of(step).max() > batch.uses.get(s.recipe, 0) for s, step in plan.steps.items()):
        partition.pending[:] = False  # a pack has gone since the tasks were chosen
    partition.pending &= np.cumsum(costs) - costs <= OVERDRAFT * batch.most_bytes
    at_once = lights_at_once(plan, partition.samples, len(kit.lights), batch.most_bytes)
    partition.light_stop = partition.lights_done + at_once
    if not partition.pending.all() or at_once.min() < len(kit.lights):
        plan = make_plan(partition, kit.outputs)
    read_known_members(partition, plan, contents)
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
    assert partition.light_stop is not None
    has_more = (partition.light_stop < len(partition.kit.lights)) & ~again
    done = np.select([again, has_more], [partition.lights_done, partition.light_stop])
    return BatchReport(files, partition.failures, tally, again | has_more, done, batch.cost)


@_on_worker
def prepare_step(batch: Batch, recipe: str, *inputs: Results) -> Results:
    kit, outcome = batch.partition.kit, Outcome()
    stage = kit.stages[recipe]
    calls = _calls(stage, batch, inputs) if recipe in batch.steps else iter(())
    with _timed(stage, outcome):
        values = dict(_apply(stage.prepare, calls, 1, kit.deadline, outcome, batch.check_memory))
    return Results(recipe, values, {recipe: outcome})


def call_on_device(get_kit: Callable[[], Kit], prepared: Results) -> Results:
    kit, recipe = get_kit(), prepared.recipe
    stage, outcome = kit.stages[recipe], deepcopy(prepared.outcomes[recipe])

    def check(error: BaseException) -> None:
        # After such an error, every later call in this process would fail too.
        if isinstance(error, MemoryError) or _BROKEN_DEVICE.search(str(error)):
            end_worker()

    calls = iter(prepared.values.items())
    with _timed(stage, outcome), on_gpu(GPU in stage.resources):
        values = dict(_apply(stage.call_function, calls, stage.batch, kit.deadline, outcome, check))
    return Results(recipe, values, {recipe: outcome})


@_on_worker
def run_step(batch: Batch, recipe: str, *inputs: Results) -> Results:
    """The last input may be what `call_on_device` gave for this same step."""
    partition, outcomes = batch.partition, _outcomes_of(inputs)
    outcome = outcomes[recipe] = deepcopy(outcomes[recipe]) if recipe in outcomes else Outcome()
    results = Results(recipe, {}, outcomes)
    if not (step := batch.steps.get(recipe)):
        return results
    stage = partition.kit.stages[recipe]
    # It is closed, or a sink that raises would leave the watchdog armed.
    with _timed(stage, outcome), closing(_compute(stage, batch, inputs, outcome)) as computed:
        if not step.sink:
            results.values = values = dict(computed)
            if kept := [variant for variant in values if step.keep[variant]]:
                keys = keys_of(stage, partition.key_parts, *np.array(kept).T)
                pack = Pack.of(keys, [values[each] for each in kept])
                partition.kit.store.write(shelf_of(stage), pack, partition.part)
                outcome.tally.shelves[shelf_of(stage)] += 1
            values.update(_read(stage, step, partition, outcome))
        elif not any(each.met_damage for each in outcomes.values()):  # else it comes again
            step.sink(computed)
    return results


@contextmanager
def _timed(stage: Stage, outcome: Outcome) -> Iterator[None]:
    start = time.perf_counter()
    yield
    outcome.tally.seconds[stage.name] += time.perf_counter() - start  # type: ignore[assignment]


def _outcomes_of(steps: Sequence[Results]) -> dict[str, Outcome]:
    return {recipe: outcome for step in steps for recipe, outcome in step.outcomes.items()}


def _compute(
    stage: Stage, batch: Batch, inputs: Sequence[Results], outcome: Outcome
) -> Generator[tuple[Variant, Any], None, None]:
    """Leaves out variants whose inputs failed, and records those that fail here."""
    calls, function, size = _calls(stage, batch, inputs), stage.for_each, stage.batch
    if inputs and inputs[-1].recipe == stage.recipe:
        called, function, size = inputs[-1].values, stage.finish, 1
        calls = ((each, [called[each], *given]) for each, given in calls if each in called)
    deadline = batch.partition.kit.deadline
    with closing(_apply(function, calls, size, deadline, outcome, batch.check_memory)) as results:
        for result in results:
            outcome.tally.computed[stage.name] += 1
            yield result


def _apply(
    function: Callable[[list[Sequence[Any]]], list[Any]],
    calls: Iterator[Call],
    size: int | None,
    deadline: float | None,
    outcome: Outcome,
    check: Callable[[BaseException], None],
) -> Generator[tuple[Variant, Any], None, None]:
    """In groups of `size`. One that fails is halved, so that a bad image costs only its own row."""

    def results_of(group: list[Call]) -> list[tuple[Variant, Any]]:
        renew(len(group))
        variants, arguments = zip(*group, strict=True)
        try:
            return list(zip(variants, persistently(function, list(arguments)), strict=True))
        except StorageFault:
            raise
        except BaseException as error:  # a model may call sys.exit
            if len(group) == 1:
                check(error)
                outcome.failed.setdefault(variants[0][0], describe(error))
                return []
        return results_of(group[: len(group) // 2]) + results_of(group[len(group) // 2 :])

    with watched(deadline) as renew:
        renew()
        while group := list(islice(calls, size or 1)):
            yield from results_of(group)


def _calls(stage: Stage, batch: Batch, results: Sequence[Results]) -> Iterator[Call]:
    """Each variant to compute, with its arguments."""
    inputs = {each.recipe: each.values for each in results}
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
