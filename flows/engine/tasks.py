"""What runs on a worker: one stage over one batch."""

import secrets
import sys
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from flows.engine.failures import describe
from flows.engine.watchdog import end_worker, watched
from flows.graph.sources import LIGHT, File, Loader, is_lit, keys_of, shelf_of
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage
from storage.cache import DamagedPack, Keys, Pack, Store, find_keys
from storage.errors import StorageFault
from storage.overlap import overlapped

ATTEMPTS = 3  # at an error that may pass
_THIS_PROCESS = secrets.token_hex(8)  # not its number, which two containers may share

Variant: TypeAlias = tuple[int, int]  # numbers of a sample in the batch, and of a light


class Delivery(NamedTuple):
    row: int  # of the job
    name: str  # the sample's name among the outputs
    light: Light
    value: Any


class Sink(Protocol):
    """Takes a batch's results on the worker. It may be given the same ones again."""

    def for_rows(self, rows: np.ndarray) -> "Sink":
        """The sink that travels with one batch, and holds only what its rows need."""

    def __call__(self, results: Iterator[Delivery]) -> None: ...


@dataclass(frozen=True)
class Step:
    """One stage's part in a plan or a batch. Arrays are (samples, lights), or (samples, 1)."""

    compute: np.ndarray
    keep: np.ndarray  # what of that to store
    packs: np.ndarray | None  # the keys of `pack_ids` to read from, and -1 elsewhere
    pack_ids: Mapping[int, str]
    sink: Sink | None

    @classmethod
    def of(
        cls,
        compute: np.ndarray,
        keep: np.ndarray,
        packs: np.ndarray | None,
        pack_ids: Sequence[str] | Mapping[int, str],
        sink: Sink | None,
    ) -> "Step":
        used = [] if packs is None else np.unique(packs[packs >= 0]).tolist()
        return cls(compute, keep, packs if used else None, {n: pack_ids[n] for n in used}, sink)

    @property
    def active(self) -> np.ndarray:
        return self.compute if self.packs is None else self.compute | (self.packs >= 0)

    def for_rows(self, rows: np.ndarray) -> "Step":
        packs = None if self.packs is None else self.packs[rows]
        sink = self.sink and self.sink.for_rows(rows)
        return Step.of(self.compute[rows], self.keep[rows], packs, self.pack_ids, sink)


@dataclass(frozen=True)
class Kit:
    """What all batches of a plan share. It reaches each worker once, models and all."""

    store: Store
    stages: Mapping[str, Stage]  # by recipe
    deadline: float | None = None
    driver: str = field(default_factory=lambda: _THIS_PROCESS)

    def check_memory(self, error: BaseException) -> None:
        """End a worker that has run out of memory, unless it is a thread of the driver."""
        if isinstance(error, MemoryError) and self.driver != _THIS_PROCESS:
            end_worker()


@dataclass(frozen=True)
class Batch:
    kit: Callable[[], Kit]
    rows: np.ndarray
    names: Sequence[str]  # only where there is a sink
    files: Mapping[str, Mapping[int, File]]
    lights: Sequence[Light]
    key_parts: Mapping[str, Keys]
    steps: Mapping[str, Step]  # by recipe


@dataclass
class Receipt:
    """What became of one step of one batch."""

    computed: int = 0
    seconds: float = 0
    failed: dict[int, str] = field(default_factory=dict)  # reasons by row of the job
    damaged: list[str] = field(default_factory=list)  # pack ids


@dataclass
class Output:
    """A step's values. Receipts flow down with them, so that no task waits only to report."""

    recipe: str
    values: dict[Variant, Any]
    receipts: dict[str, Receipt]

    def __sizeof__(self) -> int:
        # Dask keeps a task beside its largest inputs.
        return sum(getattr(v, "nbytes", None) or sys.getsizeof(v) for v in self.values.values())


def open_batch(batch: Batch) -> Batch:
    """Place a batch on a worker, so that its tasks need not each carry it."""
    batch.kit().store.check_still_there()  # which also waits out an outage, with no deadline
    return batch


def close_batch(*last: Output) -> dict[str, Receipt]:
    return {recipe: receipt for output in last for recipe, receipt in output.receipts.items()}


def run_step(recipe: str, batch: Batch, *inputs: Output) -> Output:
    kit = batch.kit()
    try:
        return _run_step(kit, recipe, batch, inputs)
    except MemoryError as error:  # in reading or writing a pack, or in a sink
        kit.check_memory(error)
        raise


def _run_step(kit: Kit, recipe: str, batch: Batch, inputs: Sequence[Output]) -> Output:
    stage, step, receipt = kit.stages[recipe], batch.steps[recipe], Receipt()
    receipts = {**close_batch(*inputs), recipe: receipt}
    start = time.perf_counter()
    values: dict[Variant, Any] = {}
    results = _compute(stage, batch, inputs, receipt, kit)
    if not step.sink:
        values = dict(results)
        if kept := [variant for variant in values if step.keep[variant]]:
            keys = keys_of(stage, batch.key_parts, *np.array(kept).T)
            kit.store.write(shelf_of(stage), Pack.of(keys, [values[each] for each in kept]))
        values.update(_read(stage, batch, kit.store, receipt))
    elif not any(earlier.damaged for earlier in receipts.values()):  # else the batch comes again
        with closing(results):  # or a sink that raises would leave the watchdog armed
            step.sink(
                Delivery(int(batch.rows[sample]), batch.names[sample], batch.lights[light], value)
                for (sample, light), value in results
            )
    receipt.seconds = time.perf_counter() - start
    return Output(recipe, values, receipts)


def _compute(
    stage: Stage, batch: Batch, inputs: Sequence[Output], receipt: Receipt, kit: Kit
) -> Generator[tuple[Variant, Any], None, None]:
    """Leaves out variants whose inputs failed, and records those that fail here."""
    if not batch.steps[stage.recipe].compute.any():  # a step that only reads is given no inputs
        return
    outputs = {output.recipe: output.values for output in inputs}
    arguments = [_reader(upstream, batch, outputs) for upstream in stage.inputs]
    variants = np.argwhere(batch.steps[stage.recipe].compute).tolist()
    if isinstance(stage, Loader):
        files = batch.files[stage.inputs[0].name]
        arguments[0] = _fetching_ahead(files, [sample for sample, _ in variants])
    with watched(kit.deadline) as renew:
        for sample, light in variants:
            renew()
            try:
                given = [argument(sample, light) for argument in arguments]
            except KeyError:
                continue
            try:
                value = persistently(stage, *given)
            except StorageFault:
                raise
            except BaseException as error:  # a model may call sys.exit
                kit.check_memory(error)
                receipt.failed.setdefault(int(batch.rows[sample]), describe(error))
            else:
                receipt.computed += 1
                yield (sample, light), value


def _reader(
    stage: Stage, batch: Batch, outputs: Mapping[str, Mapping[Variant, Any]]
) -> Callable[[int, int], Any]:
    if stage == LIGHT:
        return lambda sample, light: batch.lights[light]
    if stage.function is None:
        return lambda sample, light: batch.files[stage.name][sample]
    values, lit = outputs[stage.recipe], is_lit(stage)
    return lambda sample, light: values[sample, light if lit else 0]


def _fetching_ahead(
    files: Mapping[int, File], samples: Sequence[int]
) -> Callable[[int, int], File]:
    """Waiting for an object store would take longer than decoding what it sends."""
    in_turn = [files[sample] for sample in dict.fromkeys(samples)]
    fetched = overlapped(in_turn[0].url, File.fetched, in_turn, ahead=8)
    next_file = lru_cache(1)(lambda sample: next(fetched))  # a sample's lights follow one another
    return lambda sample, light: next_file(sample)


def _read(
    stage: Stage, batch: Batch, store: Store, receipt: Receipt
) -> Iterator[tuple[Variant, Any]]:
    step, shelf = batch.steps[stage.recipe], store.shelf(shelf_of(stage))
    for number, pack_id in step.pack_ids.items():
        samples, lights = np.nonzero(np.asarray(step.packs) == number)
        try:
            pack = shelf.read(pack_id)
        except DamagedPack:
            receipt.damaged.append(pack_id)
            continue
        rows = find_keys(keys_of(stage, batch.key_parts, samples, lights), pack.keys)
        for sample, light, row in zip(samples.tolist(), lights.tolist(), rows, strict=True):
            yield (sample, light), pack[row].copy()  # a view would hold the whole pack


def persistently(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call again after an error that may pass, such as a model server's time-out."""
    for attempt in range(1, ATTEMPTS):
        try:
            return function(*arguments)
        except (StorageFault, FileNotFoundError):  # retried already, and not passing
            raise
        except (OSError, MemoryError):
            time.sleep(0.2 * attempt)
    return function(*arguments)
