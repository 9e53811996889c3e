"""Keeping the workers busy through a sliding window, and finding the image that kills one."""

import secrets
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future
from itertools import islice, pairwise
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np
from dask.task_spec import Task, TaskRef

from flows.engine.failures import HOPELESS_COUNT
from flows.engine.watchdog import WorkerDied
from flows.engine.workers import Graph, Workers

BATCHES_PER_SLOT = 2  # one running, and one ready to
PARTS = 8  # a hang costs a whole deadline at each split, so halves would take too many
LONE_DEATHS = 2  # the first may be the work of a task that a lost batch left running
PATIENCE = 30  # seconds without a result before saying what is awaited


class Gate:
    """One window for all threads that dispatch to the same workers."""

    def __init__(self, workers: Workers) -> None:
        self._workers, self._changed = workers, threading.Condition()
        self._futures: set[Future[Any]] = set()
        self._admitted = self._lone = 0  # the second counts those that wait to be alone, too
        self._is_closed = False

    def enter(self, *, wait: bool, alone: bool = False) -> bool:
        """Whether there is room, which `submit` must then take."""
        with self._changed:
            self._lone += alone
        while True:
            window = 1 if alone else max(1, self._workers.slots) * BATCHES_PER_SLOT
            with self._changed:
                if self._is_closed:
                    raise CancelledError
                if self._admitted < window and (alone or not self._lone):
                    self._admitted += 1
                    return True
                if not wait:
                    return False
                self._changed.wait(1)  # the cluster may grow meanwhile

    def submit(self, graph: Graph, *, alone: bool) -> Future[Any]:
        future = self._workers.submit(_in_series(graph) if alone else graph)

        # Naming `future` here would make a cycle, and keep its result until a full collection.
        def leave(done: Future[Any]) -> None:
            with self._changed:
                self._futures.discard(done)
                self._admitted, self._lone = self._admitted - 1, self._lone - alone
                self._changed.notify_all() if self._lone or alone else self._changed.notify()

        with self._changed:
            self._futures.add(future)
            future.add_done_callback(leave)
            if self._is_closed:
                future.cancel()
        return future

    def close(self) -> None:
        """Make every thread's `dispatch` raise `CancelledError`."""
        with self._changed:
            self._is_closed, futures = True, list(self._futures)
            self._changed.notify_all()
        for future in futures:
            future.cancel()


def dispatch(
    workers: Workers,
    batches: Iterable[np.ndarray],
    graph_of: Callable[[np.ndarray, str], Graph],
    on_wait: Callable[[np.ndarray, float], None],
    shared: Gate | None = None,
) -> Generator[tuple[np.ndarray, Any], None, None]:
    """Yield each batch's rows and result, which is a `WorkerDied` for a row that is to blame.

    A dying worker takes innocent batches with it. So a lost batch is split and tried again, and a
    row is blamed only if it also kills workers with nothing else running.
    """
    gate, uncut = shared or Gate(workers), iter(batches)
    waiting = deque(islice(uncut, 1))
    suspects: deque[tuple[np.ndarray, int]] = deque()  # each with its lone deaths
    running: dict[Future[Any], tuple[np.ndarray, float]] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(rows: np.ndarray, *, alone: bool = False) -> None:
        future = gate.submit(graph_of(rows, secrets.token_hex(8)), alone=alone)
        running[future] = rows, time.monotonic()
        future.add_done_callback(finished.put)

    judging = False
    try:
        while waiting or running or suspects:
            # Trying suspects idles the cluster, so they wait, unless they may be what ends the job.
            judging = len(suspects) >= HOPELESS_COUNT or (judging and bool(suspects))
            while (
                waiting
                and not judging
                and len(running) < max(1, workers.slots) * BATCHES_PER_SLOT
                and gate.enter(wait=not running)
            ):
                submit(waiting.popleft())
                waiting.extend(islice(uncut, not waiting))
            if alone := not running:
                suspect, deaths = suspects.popleft()
                gate.enter(wait=True, alone=True)
                submit(suspect, alone=True)
            future = _next_finished(finished, running, on_wait)
            rows, _ = running.pop(future)
            try:
                result = future.result()
            except WorkerDied as death:
                if alone and deaths + 1 == LONE_DEATHS:
                    yield rows, death
                elif alone:
                    suspects.appendleft((rows, deaths + 1))
                elif len(rows) == 1:
                    suspects.append((rows, 0))
                else:
                    waiting.extendleft(np.array_split(rows, min(PARTS, len(rows))))
            else:
                yield rows, result
    finally:
        for future in running:
            future.cancel()


def _in_series(graph: Graph) -> Graph:
    """Dask blames all tasks that were sent to a dead worker, so send it one at a time."""
    tasks = dict(graph.tasks)
    for before, key in pairwise(graph.tasks):
        tasks[key] = Task(key, _after, TaskRef(before), tasks[key])
    return graph._replace(tasks=tasks, may_merge=False)


def _after(_: object, result: Any) -> Any:
    return result


def _next_finished(
    finished: SimpleQueue[Future[Any]],
    running: dict[Future[Any], tuple[np.ndarray, float]],
    on_wait: Callable[[np.ndarray, float], None],
) -> Future[Any]:
    while True:
        try:
            return finished.get(timeout=PATIENCE)
        except Empty:
            rows, since = next(iter(running.values()))
            on_wait(rows, time.monotonic() - since)
