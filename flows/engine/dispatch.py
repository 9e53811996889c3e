"""Keeping the workers busy through a sliding window, and finding the image that kills one."""

import secrets
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

import numpy as np

from flows.engine.workers import Graph, WorkerDied, Workers

BATCHES_PER_SLOT = 2  # one running, and one ready to
PARTS = 8  # a hang costs a whole deadline at each split, so halves would take too many
PATIENCE = 30  # seconds without a result before saying what is awaited


def dispatch(
    workers: Workers,
    batches: Iterable[np.ndarray],
    graph_of: Callable[[np.ndarray, str], Graph],
    on_wait: Callable[[np.ndarray, float], None],
) -> Iterator[tuple[np.ndarray, Any]]:
    """Yield each batch's rows and result, which is a `WorkerDied` for a row that is to blame.

    A dying worker takes innocent batches with it. So a lost batch is split and tried again, and a
    row is blamed only if it also kills a worker with nothing else running.
    """
    waiting = deque(batches)
    suspects: deque[np.ndarray] = deque()
    running: dict[Future[Any], tuple[np.ndarray, float]] = {}
    finished: SimpleQueue[Future[Any]] = SimpleQueue()

    def submit(rows: np.ndarray) -> None:
        future = workers.submit(graph_of(rows, secrets.token_hex(8)))
        running[future] = rows, time.monotonic()
        future.add_done_callback(finished.put)

    try:
        while waiting or running or suspects:
            while waiting and len(running) < max(1, workers.slots) * BATCHES_PER_SLOT:
                submit(waiting.popleft())
            if alone := not running:
                submit(suspects.popleft())
            future = _next_finished(finished, running, on_wait)
            rows, _ = running.pop(future)
            try:
                result = future.result()
            except WorkerDied as death:
                if alone:
                    yield rows, death
                elif len(rows) == 1:
                    suspects.append(rows)
                else:
                    waiting.extendleft(np.array_split(rows, min(PARTS, len(rows))))
            else:
                yield rows, result
    finally:
        for future in running:
            future.cancel()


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
