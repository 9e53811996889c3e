"""The local workers' parent process: `python -m flows.clusters.worker COUNT SCRATCH`.

It imports the libraries once and forks the workers, so a dead one is replaced at once. It runs no
task itself, so it can end them when the driver is gone, even if they are stuck holding the GIL.
It reads the scheduler's address and key, and answers with a line for each worker that starts or
ends. The key comes through a pipe, since anyone can read a process's arguments.
"""

import asyncio
import gc
import json
import logging
import multiprocessing
import os
import shutil
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from multiprocessing.connection import wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from flows.clusters.children import answer
from flows.clusters.memory import keep_freed_memory
from flows.clusters.threads import use_one_thread_per_task
from flows.clusters.tls import isolate_tls_errors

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


async def work(tell: Tell, *, scheduler: str, key: str) -> None:
    import dask

    from flows.clusters.nodes import Worker, security_of

    isolate_tls_errors()
    use_one_thread_per_task()
    keep_freed_memory()
    dask.config.set(SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    # The sliding window bounds memory, so nothing is spilled and no worker is paused.
    worker = Worker(
        scheduler, nthreads=1, host="127.0.0.1", memory_limit=0, security=security_of(key)
    )
    async with worker:
        gc.freeze()
        gc.enable()
        tell(READY)
        await worker.finished()


def keep_running(count: int, invitation: str, tell: Tell) -> None:
    """Returns when standard input closes."""

    def run() -> None:
        with _telling_errors(tell):
            asyncio.run(work(tell, **json.loads(invitation)))

    workers: dict[int, BaseProcess] = {}
    try:
        while True:
            while len(workers) < count:
                worker = multiprocessing.get_context("fork").Process(target=run)
                worker.start()
                workers[worker.sentinel] = worker
            # With a time limit, since a dead worker's own children keep its sentinel open.
            if sys.stdin in wait([sys.stdin, *workers], timeout=1):  # type: ignore[list-item]
                return
            for sentinel, ended in list(workers.items()):
                if ended.exitcode is not None:
                    del workers[sentinel]
                    tell("")
    finally:
        for running in workers.values():
            running.kill()
            running.join()


@contextmanager
def _telling_errors(tell: Tell) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        cause = error.__cause__ or error
        tell(" ".join(f"{type(cause).__name__}: {cause}".split()))


def main(count: int, scratch: str) -> None:
    tell = partial(answer, os.dup(1))
    os.dup2(2, 1)  # whatever a model prints
    gc.disable()  # imports make no garbage
    Path(scratch).mkdir(0o700, exist_ok=True)
    try:
        with _telling_errors(tell):
            import_module("flows.clusters.dask_workers")
            import_module("flows.clusters.nodes")
            import_module("flows.graph.stages")
            import_module("saliency_tasks.kernel").load_runtime()
            if invitation := sys.stdin.readline().strip():
                keep_running(count, invitation, tell)
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)  # along with whatever the models have started


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
