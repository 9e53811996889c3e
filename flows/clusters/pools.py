"""This machine's cores without a Dask cluster, for `detect`, `score` and `export`."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager

from flows.clusters.memory import keep_freed_memory
from flows.clusters.threads import use_one_thread_per_task
from flows.errors import RunFailed

LONG_SECONDS = 2  # of work, from which processes repay their start


@contextmanager
def pool_for(pictures: int, cores: int, *, seconds_each: float) -> Iterator[Executor]:
    """Threads start at once, but on small pictures they mostly wait for the GIL.

    `seconds_each` is a rough cost of one small picture.
    """
    if pictures * seconds_each < LONG_SECONDS or cores == 1:
        if pictures >= cores:
            use_one_thread_per_task()
        pool: Executor = ThreadPoolExecutor(cores)
    else:
        # Not forked, since the object stores' client does not survive that.
        pool = ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _start_worker)
    try:
        yield pool
    except BrokenExecutor as error:
        raise RunFailed(
            "a worker process crashed, or ran out of memory: `saliency run` finds the image"
        ) from error
    except KeyboardInterrupt:
        for worker in multiprocessing.active_children():
            worker.kill()
        raise
    finally:
        pool.shutdown(wait=isinstance(pool, ProcessPoolExecutor), cancel_futures=True)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent sees to Ctrl-C
    threading.Thread(target=_end_with_parent, daemon=True).start()
    use_one_thread_per_task()
    keep_freed_memory()


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
