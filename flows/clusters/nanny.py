"""The local workers' parent process: `python -m flows.clusters.nanny COUNT SCRATCH`.

Unlike Dask's nanny it imports the libraries once and forks, so a dead worker is replaced at once.
It runs no task itself, so it can end the workers even if they are stuck holding the GIL.
It reads the scheduler's address and key from a pipe, since anyone can read a process's arguments.
It answers with a line for each worker that starts (`READY`), fails (the error) or ends (empty).
"""

import asyncio
import gc
import json
import logging
import multiprocessing
import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import NoReturn

from flows.clusters.children import answer, ending_with_parent
from flows.clusters.tls import isolate_tls_errors
from flows.clusters.tuning import keep_freed_memory, use_one_thread_per_task

READY = "ready"
SETTINGS = {
    "distributed.scheduler.allowed-failures": 0,  # the engine splits a lost batch at once
    "distributed.scheduler.worker-ttl": None,  # the deadline deals with stuck workers
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.low-level-log-length": 0,  # it would hold on to finished batches
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
}

Tell = Callable[[str], object]

_forking = threading.Lock()


async def work(tell: Tell, number: int, *, scheduler: str, key: str) -> None:
    import dask

    from flows.clusters.nodes import Worker, security_of

    isolate_tls_errors()
    use_one_thread_per_task()
    keep_freed_memory()
    dask.config.set(SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    # The sliding window bounds memory, so nothing is spilled and no worker is paused.
    worker = Worker(
        scheduler,
        number=number,
        nthreads=1,
        host="127.0.0.1",
        memory_limit=0,
        security=security_of(key),
    )
    async with worker:
        gc.freeze()
        gc.enable()
        tell(READY)
        await worker.finished()


def keep_running(count: int, contact: str, tell: Tell) -> NoReturn:
    def run(number: int) -> None:
        with _telling_errors(tell):
            asyncio.run(work(tell, number, **json.loads(contact)))

    forking, workers = multiprocessing.get_context("fork"), dict[int, BaseProcess]()
    while True:
        with _forking:
            for number in range(count):
                if number in workers:
                    if workers[number].is_alive():
                        continue
                    tell("")
                workers[number] = forking.Process(target=run, args=[number])
                workers[number].start()
        # With a time limit, since a dead worker's own children keep its sentinel open.
        wait([worker.sentinel for worker in workers.values()], timeout=1)


def _kill_workers(_said: str) -> None:
    """Before their folder is removed, or they might write to it again."""
    _forking.acquire()  # and never released, so that none is replaced
    for worker in multiprocessing.active_children():
        worker.kill()
        worker.join()


@contextmanager
def _telling_errors(tell: Tell) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error
        tell(" ".join(f"{type(cause).__name__}: {cause}".split()))


def main(count: int, scratch: str) -> None:
    tell = partial(answer, os.dup(1))
    os.dup2(2, 1)  # so that what a model prints does not mix with the answers
    gc.disable()  # imports are faster without it, and make no garbage
    Path(scratch).mkdir(0o700, exist_ok=True)
    contact = ""
    with _telling_errors(tell):
        import_module("flows.clusters.cluster")
        import_module("flows.clusters.nodes")
        import_module("flows.graph.stages")
        import_module("saliency_tasks.kernel").load_runtime()
        contact = sys.stdin.readline().strip()
    with ending_with_parent(scratch, wind_up=_kill_workers), _telling_errors(tell):
        if contact:
            keep_running(count, contact, tell)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
