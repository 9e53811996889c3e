"""A process's threads and its memory allocator, set to suit a worker or the driver."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # from malloc.h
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


def _configure_malloc(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for setting in settings.items():
            ctypes.CDLL(None).mallopt(*setting)
