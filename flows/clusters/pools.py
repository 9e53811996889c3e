"""This machine's cores without a Dask cluster, for `detect`, `score` and `export`."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import (
    BrokenExecutor,
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
)
from contextlib import contextmanager
from typing import Any

from flows.clusters.memory import keep_freed_memory
from flows.clusters.threads import use_one_thread_per_task
from flows.engine.failures import NearlyAllFailed, describe, is_hopeless
from flows.engine.watchdog import DEADLINE, WorkerDied, end_worker, fatal_reason, watched

LONG_SECONDS = 2  # of work, from which processes repay their start
CHUNK = 32  # files that a worker takes at a time, at most
WINDOW = 16  # chunks that are sent ahead


class Processes(Executor):
    """Worker processes that are replaced when they die. Only that task fails, with `WorkerDied`."""

    def __init__(self, count: int) -> None:
        # A death breaks a whole `ProcessPoolExecutor`, so each thread has a pool of one process.
        self._threads = ThreadPoolExecutor(count)
        self._pools: dict[int, ProcessPoolExecutor] = {}

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return self._threads.submit(self._call, function, *args, **kwargs)

    def _call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        if (thread := threading.get_ident()) not in self._pools:
            # Not forked, since the object stores' client does not survive that.
            context = multiprocessing.get_context("spawn")
            self._pools[thread] = ProcessPoolExecutor(1, context, _start_worker)
        try:
            return self._pools[thread].submit(function, *args, **kwargs).result()
        except BrokenExecutor:
            self._pools.pop(thread).shutdown()
            raise WorkerDied from None

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        self._threads.shutdown(wait, cancel_futures=cancel_futures)
        while wait and self._pools:
            self._pools.popitem()[1].shutdown()


@contextmanager
def pool_for(
    pictures: int, cores: int, *, seconds_each: float, risky: bool = False
) -> Iterator[Executor]:
    """Threads start at once, but on small pictures they mostly wait for the GIL.

    Args:
        seconds_each: A rough cost of one small picture.
        risky: Whether a picture may well crash or hang its worker, which only processes survive.
    """
    if not risky and pictures * seconds_each < LONG_SECONDS:
        if pictures >= cores:
            use_one_thread_per_task()
        pool: Executor = ThreadPoolExecutor(cores)
    else:
        pool = Processes(cores)
    others = set(multiprocessing.active_children())
    try:
        yield pool
    except BaseException:
        pool.shutdown(wait=False, cancel_futures=True)
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        raise
    finally:
        pool.shutdown(wait=isinstance(pool, Processes), cancel_futures=True)


def failures_of(
    pool: Executor, function: Callable[..., str | None], calls: Sequence[tuple[Any, ...]]
) -> dict[int, str]:
    """Make calls that each return why they failed, or None. Gives the reasons by place in `calls`.

    A call that crashes or hangs its worker fails alone, and its neighbours are made again.
    """
    is_process = isinstance(pool, Processes)
    size = min(CHUNK, len(calls) // CHUNK + 1)
    waiting = deque(range(len(calls))[at : at + size] for at in range(0, len(calls), size))
    running: deque[tuple[range, Future[list[str | None]]]] = deque()
    reasons: dict[int, str | None] = {}
    fatal, deaths = fatal_reason(DEADLINE), 0
    while waiting or running:
        if is_hopeless(failed=deaths, out_of=len(reasons)):
            raise NearlyAllFailed(f"{deaths} of {len(reasons)} images failed alike: {fatal}")
        while waiting and len(running) < WINDOW:
            places = waiting.popleft()
            chunk = calls[places.start : places.stop]
            running.append((places, pool.submit(_call_each, function, chunk, is_process)))
        places, future = running.popleft()
        try:
            reasons.update(zip(places, future.result(), strict=True))
        except WorkerDied:
            if len(places) > 1:
                waiting.extendleft(range(place, place + 1) for place in places)
            else:
                reasons[places.start] = fatal
                deaths += 1
    return {place: reason for place, reason in sorted(reasons.items()) if reason}


def _call_each(
    function: Callable[..., str | None], calls: Sequence[tuple[Any, ...]], is_process: bool
) -> list[str | None]:
    reasons = []
    with watched(DEADLINE if is_process else None) as renew:
        for arguments in calls:
            renew()
            try:
                reasons.append(function(*arguments))
            except (MemoryError, SystemExit) as error:  # a model may call sys.exit
                if is_process and isinstance(error, MemoryError):
                    end_worker()
                reasons.append(describe(error))
    return reasons


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent sees to Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()
    use_one_thread_per_task()
    keep_freed_memory()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
