"""What glibc does with freed memory, which a worker and a driver want in opposite ways."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # from malloc.h


def keep_freed_memory() -> None:
    """Dask's nanny has glibc return each freed array at once, and the next is faulted in anew."""
    _configure({_MMAP_THRESHOLD: 32 << 20, _TRIM_THRESHOLD: 256 << 20})


def return_freed_memory() -> None:
    """A driver's temporary columns grow with the job, and would otherwise leave holes that stay."""
    _configure({_MMAP_THRESHOLD: 512 << 10})


def _configure(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for setting in settings.items():
            ctypes.CDLL(None).mallopt(*setting)
