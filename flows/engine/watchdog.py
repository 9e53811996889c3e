"""Ending a worker that is stuck on one image, even in C code that holds the GIL.

To the driver that looks like any other crash, so one mechanism finds the image in both cases.
"""

import faulthandler
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SLACK = 0.25  # seconds: arming the timer starts a thread, so it is not done for every image

_lock = threading.Lock()
_expiries: dict[int, float] = {}  # by thread, since a process has only one timer
_nowhere = os.open(os.devnull, os.O_WRONLY)


@contextmanager
def watched(seconds: float | None) -> Iterator[Callable[[], None]]:
    """Exit the process unless the yielded function is called at least every `seconds`."""
    thread = threading.get_ident()

    def renew() -> None:
        if seconds and _expiries.get(thread, 0) < time.monotonic() + seconds:
            with _lock:
                _expiries[thread] = time.monotonic() + seconds + SLACK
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
