"""Ending a worker that is out of memory, or stuck on one image, even in C code that holds the GIL.

To the driver that looks like any other crash, so one mechanism finds the image in every case.
"""

import faulthandler
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NoReturn

DEADLINE = 120.0  # seconds for one image in one stage, unless a job says otherwise
SLACK = 0.25  # seconds: arming the timer starts a thread, so it is not done for every image
FATAL = "it crashed its worker"  # how such a reason starts, in the tables of earlier runs too

_lock = threading.Lock()
_expiries: dict[int, float] = {}  # by thread, since a process has only one timer
_nowhere = os.open(os.devnull, os.O_WRONLY)


class WorkerDied(Exception):
    """A worker was lost while it had a task. Its argument names the task, if that is known."""


def fatal_reason(deadline: float | None) -> str:
    return f"{FATAL}, ran it out of memory, or hung it for {deadline or 0:g} s"


def end_worker() -> NoReturn:
    """After a `MemoryError`. What filled the memory may stay, and fail the images that follow."""
    os._exit(1)


@contextmanager
def watched(seconds: float | None) -> Iterator[Callable[..., None]]:
    """Exit the process unless the yielded function is called at least every `seconds`.

    That function may be told how many images the next call takes, and allows as long for each.
    """
    thread = threading.get_ident()

    def renew(images: int = 1) -> None:
        due = time.monotonic() + (seconds or 0) * images
        if seconds and not due <= _expiries.get(thread, 0) <= due + SLACK:
            with _lock:
                _expiries[thread] = due + SLACK
                _arm()

    try:
        yield renew
    finally:
        with _lock:
            if _expiries.pop(thread, None):
                _arm()


def _arm() -> None:
    if _expiries:
        wait = max(min(_expiries.values()) - time.monotonic(), 0.001)
        faulthandler.dump_traceback_later(wait, exit=True, file=_nowhere)
    else:
        faulthandler.cancel_dump_traceback_later()
