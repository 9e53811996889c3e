"""Keeping the workers busy through a sliding window, and finding the image that kills one."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from itertools import pairwise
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


def dispatch(
    workers: Workers,
    batches: Iterable[np.ndarray],
    graph_of: Callable[[np.ndarray, str], Graph],
    on_wait: Callable[[np.ndarray, float], None],
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield each batch's rows and result, which is a `WorkerDied` for a row that is to blame.

    A dying worker takes innocent batches with it. So a lost batch is split and tried again, and a
    row is blamed only if it also kills workers with nothing else running.
    """
    waiting = deque(batches)
    suspects: deque[tuple[np.ndarray, int]] = deque()  # each with its lone deaths
    running: dict[Future[Any], tuple[np.ndarray, float]] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(rows: np.ndarray, *, alone: bool = False) -> None:
        graph = graph_of(rows, secrets.token_hex(8))
        future = workers.submit(_in_series(graph) if alone else graph)
        running[future] = rows, time.monotonic()
        future.add_done_callback(finished.put)

    judging = False
    try:
        while waiting or running or suspects:
            # Trying suspects idles the cluster, so they wait, unless they may be what ends the job.
            judging = len(suspects) >= HOPELESS_COUNT or (judging and bool(suspects))
            window = 0 if judging else max(1, workers.slots) * BATCHES_PER_SLOT
            while waiting and len(running) < window:
                submit(waiting.popleft())
            if alone := not running:
                suspect, deaths = suspects.popleft()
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
    return Graph(tasks, graph.result)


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
