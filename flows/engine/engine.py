"""The driver's side: taking each partition through planning, batches and gathering."""

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing
from contextvars import copy_context
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.task_spec import Task

from flows.engine.batches import Cutter, Use, Work
from flows.engine.dispatch import Gate, dispatch
from flows.engine.failures import Failure, NearlyAllFailed, Odds
from flows.engine.partition import Images, Kit, Loadable, Output, Partition, Tally
from flows.engine.progress import Listeners
from flows.engine.steps import ROUNDS, Finished, advance, unreliable_store
from flows.engine.tasks import Batch, BatchReport, batch_graph
from flows.engine.watchdog import WorkerDied, fatal_reason
from flows.engine.workers import Graph, Workers
from flows.errors import RunFailed
from saliency_tasks.stage import source
from storage.arrow import from_numpy
from storage.folder import Folder
from storage.outputs import parquet_writer

Value = TypeVar("Value")

BATCHES_PER_SLOT = 3  # in a small job, so that the workers end together
MOST_OPEN = 128  # partitions under way at once, each with a thread in the driver


class TaskLost(RunFailed):
    """Workers keep dying in a task that no image is to blame for."""


@dataclass
class Sums:
    """All that is left of a pass. `totals` holds what the outputs gathered, other than tables."""

    partitions: int
    images: int = 0
    failed: int = 0
    tally: Tally = field(default_factory=Tally)
    totals: dict[Hashable, Any] = field(default_factory=dict)
    failures: pa.Table | None = None  # of the first partition that has any

    def nearly_all_failed(self) -> NearlyAllFailed:
        return NearlyAllFailed.as_in(self.failures, failed=self.failed, out_of=self.images)


@dataclass
class Engine:
    """`as_task` runs each partition, given its name. A Prefect flow puts a task in its place."""

    kit: Kit
    workers: Workers
    batch_bytes: float | None = None
    progress: Listeners = field(default_factory=Listeners)
    as_task: Callable[[str, Callable[[], Finished]], Finished] = lambda name, take: take()

    def run(
        self,
        images: Images,
        outputs: Sequence[Output],
        tables: Folder | None = None,
        *,
        title: str = "Computing",
        gives_up: bool = True,
    ) -> Sums:
        """Make the outputs, computing only what the store lacks, and write their `tables`.

        Each partition adds its rows to each table, in the order of the parts.
        """
        for output in outputs:
            output.survey(images, lambda call: self.map("survey", [call])[0])
        depths = self.kit.store.depths()
        kit = replace(self.kit, outputs=outputs, depths=depths, listing=images.listing)
        sums, writers = Sums(len(images.partitions)), {}
        with ExitStack() as files, closing(_Pass(self, kit, images, title, gives_up)) as taken:
            for finished in taken:
                for name, value in finished.gathered:
                    if not isinstance(value, pa.Table):
                        totals = sums.totals
                        totals[name] = totals[name] + value if name in totals else value
                    elif tables:
                        if name not in writers:
                            writer = parquet_writer(tables, str(name), value.schema)
                            writers[name] = files.enter_context(writer)
                        writers[name].write_table(_with_rows_from(sums.images, value))
                if not sums.failed:
                    sums.failures = finished.failures
                sums.images += finished.images
                sums.failed += len(finished.failures)
                sums.tally += finished.tally
        for output in outputs:
            output.conclude(sums.totals, self.progress.note)
        return sums

    def map(self, name: str, calls: Sequence[Callable[[], Value]]) -> list[Value]:
        """Make some calls on the workers."""
        self.workers.start()
        return _call_on_workers(self, None, name, calls)

    def note_wait(self, awaited: str, seconds: float) -> None:
        idle = "" if self.workers.slots else ", and no worker is connected"
        self.progress.note(f"Waiting for {awaited} since {seconds:.0f} s ago{idle}")


def _with_rows_from(first: int, table: pa.Table) -> pa.Table:
    """A `row` column counts the images of the whole job."""
    if (column := table.schema.get_field_index("row")) < 0:
        return table
    return table.set_column(column, "row", pc.add(table["row"], from_numpy(np.array([first]))[0]))


def _call_on_workers(
    engine: Engine, gate: Gate | None, name: str, calls: Sequence[Callable[[], Value]]
) -> list[Value]:
    def graph_of(rows: np.ndarray, token: str) -> Graph:
        call = calls[rows[0]]  # in a lambda, since Dask would log the arguments of a failed task
        return Graph({(name, token): Task((name, token), lambda: call())}, (name, token))

    def on_wait(_: object, seconds: float) -> None:
        engine.note_wait(f"a task called {name}", seconds)

    results = {}
    numbers = np.arange(len(calls))[:, None]
    with closing(dispatch(engine.workers, numbers, graph_of, on_wait, gate)) as finished:
        for (number,), result in finished:
            if isinstance(result, WorkerDied):
                raise TaskLost(f"workers keep dying in a task called {name}: is memory short?")
            results[number] = result
    return [results[number] for number in range(len(calls))]


def _advance(get_kit: Callable[[], Kit], given: Loadable, is_first: bool) -> Any:
    return advance(get_kit(), given, is_first=is_first)


class _Pass:
    """Gives each partition as it is finished, in order. Closing it stops those under way."""

    def __init__(
        self, engine: Engine, kit: Kit, images: Images, title: str, gives_up: bool
    ) -> None:
        self._engine, self._kit, self._images = engine, kit, images
        self._title, self._gives_up = title, gives_up
        self._cleanup, self._lock = ExitStack(), threading.RLock()
        self._gate, self._number = Gate(engine.workers), 4**images.depth
        self._get_kit: Callable[[], Kit] | None = None
        self._settled = self._left_out = 0
        # Files that cannot be read say nothing about the methods, so each has its own share.
        self._reading, self._computing = Odds(), Odds()

    def __iter__(self) -> Iterator[Finished]:
        takes = (
            partial(
                self._engine.as_task, f"partition {n} of {self._number}", partial(self._take, p)
            )
            for n, p in enumerate(self._images.partitions, 1)
        )
        if not self._images.depth:
            yield from (take() for take in takes)
            return
        self._start(self._images.count)
        pool = ThreadPoolExecutor(self._open)
        self._cleanup.callback(pool.shutdown, cancel_futures=True)
        ahead: deque[Future[Finished]] = deque()
        error: Future[Finished] = Future()  # the first, whichever partition meets it

        def next_in_order() -> Finished:
            try:
                return ahead.popleft().result()
            except BaseException:
                if error.done():
                    error.result()
                raise

        def guarded(take: Callable[[], Finished]) -> Finished:
            try:
                return take()
            except BaseException as met:
                with self._lock:
                    if not error.done():
                        error.set_exception(met)
                self._gate.close()
                raise

        for take in takes:
            ahead.append(pool.submit(copy_context().run, guarded, take))
            if len(ahead) > self._open:
                yield next_in_order()
        while ahead:
            yield next_in_order()

    def close(self) -> None:
        self._gate.close()
        self._cleanup.close()

    def _start(self, count: int) -> Callable[[], Kit]:
        """Only now are workers needed, and is there any progress to show."""
        engine = self._engine
        if not self._get_kit:
            engine.workers.start()
            self._get_kit = self._cleanup.enter_context(engine.workers.share(self._kit))
            slots = max(1, engine.workers.slots)
            # Larger batches on larger clusters keep the scheduler's share of the work small.
            self._cutter = Cutter(engine.batch_bytes or np.clip(5 * slots, 96, 2560) * 2.0**20)
            self._open = min(slots + 1, MOST_OPEN, self._number)
            self._fewest = max(1, slots * BATCHES_PER_SLOT // self._open)
            engine.progress.begin(self._title, count, "images")
            self._cleanup.callback(engine.progress.end)
        return self._get_kit

    def _take(self, given: Loadable) -> Finished:
        attempt = turns = 0  # a turn takes large images on to further lights, and is no retry
        while attempt <= ROUNDS + turns:
            if self._images.depth:
                call = partial(_advance, self._start(0), given, not attempt)
                (reached,) = _call_on_workers(self._engine, self._gate, "partition", [call])
            else:
                reached = advance(self._kit, given, is_first=not attempt)
            if isinstance(reached, Finished):
                if not attempt:
                    self._skip(reached.images, failed=len(reached.failures))
                return reached
            given, work = reached
            lights_done = given.lights_done.copy()
            self._compute(given, work, is_first=not attempt)
            attempt, turns = attempt + 1, turns + (given.lights_done > lights_done).any()
        raise unreliable_store(self._kit)

    def _compute(self, partition: Partition, work: Work, *, is_first: bool) -> None:
        engine, samples, get_kit = self._engine, partition.samples, self._start(len(work.order))
        if work.reads_files:
            with self._lock:
                self._images.restore_links(samples)
        if is_first:
            left_out = sum(not work.costs[row] for row in partition.failures.first)
            self._skip(len(samples) - len(work.order), failed=left_out)
        witnesses = samples.witnesses()  # on a rerun, a batch may hold only files that failed

        def graph_of(rows: np.ndarray, token: str) -> Graph:
            uses = {recipe: Use(use) for recipe, by in work.uses.items() if (use := by[rows].max())}
            batch = Batch(get_kit, partition[rows], uses, self._cutter.most, witnesses)
            return batch_graph(batch, self._kit.stages, token, engine.workers.offered)

        def on_wait(rows: np.ndarray, seconds: float) -> None:
            first, last = (samples.names[int(row)].as_py() for row in rows[[0, -1]])
            awaited = first if len(rows) == 1 else f"the batch from {first} to {last}"
            engine.note_wait(awaited, seconds)

        batches = self._cutter.cut(work, fewest=self._fewest)
        with closing(dispatch(engine.workers, batches, graph_of, on_wait, self._gate)) as results:
            for rows, result in results:
                failed_before = len(partition.failures.first)
                if isinstance(result, WorkerDied):
                    self._blame(partition, int(rows[0]), str(result), work)
                else:
                    _book(partition, rows, result)
                    self._cutter.learn(guessed=float(work.costs[rows].sum()), found=result.cost)
                if is_first:
                    self._count(partition, len(rows), len(partition.failures.first) - failed_before)

    def _skip(self, rows: int, *, failed: int) -> None:
        """Count rows that need no work. Their failures say nothing about the others."""
        with self._lock:
            self._settled, self._left_out = self._settled + rows, self._left_out + failed
            for odds in (self._reading, self._computing):
                odds.add(failed=0, out_of=rows - failed, is_batch=False)
            if rows and self._images.depth:
                self._engine.progress.advance(rows)

    def _count(self, partition: Partition, rows: int, failed: int) -> None:
        """Count a batch, whose failures are the partition's latest, and give up if all fail."""
        latest = [*islice(reversed(partition.failures.first), failed)]
        unreadable = int(partition.samples.is_unreadable(latest).sum())
        with self._lock:
            self._settled += rows
            self._engine.progress.advance(rows)
            self._reading.add(failed=unreadable, out_of=rows)
            self._computing.add(failed=failed - unreadable, out_of=rows - unreadable)
            is_hopeless = failed and (self._reading.is_hopeless or self._computing.is_hopeless)
            if self._gives_up and is_hopeless and self._settled < self._images.count:
                raise NearlyAllFailed.as_in(
                    partition.failures.table(partition.samples),
                    failed=self._reading.failed + self._computing.failed + self._left_out,
                    out_of=self._settled,
                )

    def _blame(self, partition: Partition, row: int, task: str, work: Work) -> None:
        """Fail a sample that killed its worker. If the stage is known, it may have the others."""
        reason = fatal_reason(self._kit.deadline)
        stages = [self._kit.stages[recipe] for recipe, uses in work.uses.items() if uses[row]]
        suspects = [stage for stage in stages if task.endswith(stage.recipe[:8])]
        partition.pending[row] = bool(suspects)
        for name, files in () if suspects else partition.samples.files.items():
            if files.columns["is_new"][row]:
                files.columns["is_new"][row] = False
                partition.failures.add(row, source(name).recipe, Failure(files.stage, reason))
        for stage in suspects or stages:
            partition.failures.add(row, stage.recipe, Failure(stage.name, reason))


def _book(partition: Partition, rows: np.ndarray, report: BatchReport) -> None:
    for name, columns in report.files.items():
        partition.samples.files[name].columns[rows] = columns
    partition.failures.copy_from(report.failures, rows, np.arange(len(rows)))
    partition.pending[rows], partition.lights_done[rows] = report.again, report.lights_done
    partition.tally += report.tally
