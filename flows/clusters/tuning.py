"""A process's threads, allocator and garbage collector, set to suit a worker or the driver."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
OBJECTS_PER_COLLECTION = 200_000
ONE_THREAD = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
"""A worker's environment. Dask runs the tasks in parallel, so its libraries need no threads."""


def use_one_thread_per_task() -> None:
    """For a process that was started without `ONE_THREAD` in its environment."""
    import cv2
    from threadpoolctl import threadpool_limits

    cv2.setNumThreads(0)
    threadpool_limits(1)


def keep_freed_memory() -> None:
    """For a worker: reusing a freed array's memory is faster than asking the system again."""
    _configure_malloc({_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 256 << 20})


def return_freed_memory() -> None:
    """For the driver: glibc would otherwise keep what it frees, and apart for each thread."""
    _configure_malloc({_MMAP_THRESHOLD: 512 << 10, _ARENA_MAX: 1})


@contextmanager
def seldom_collecting() -> Iterator[None]:
    """For the driver, whose imports set off collections that take a fifth of a short run."""
    before = gc.get_threshold()[0]
    if not 0 < before < OBJECTS_PER_COLLECTION:  # such as inside another of these blocks
        yield
        return
    gc.set_threshold(OBJECTS_PER_COLLECTION)
    try:
        yield
    finally:
        gc.set_threshold(before)


def _configure_malloc(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for setting in settings.items():
            ctypes.CDLL(None).mallopt(*setting)
