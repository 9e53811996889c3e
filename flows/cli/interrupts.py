"""Ending a command at Ctrl-C or SIGTERM, at any moment and within seconds.

A `KeyboardInterrupt` lets the run record its end, but cannot be relied on: C code delays it,
finalisers swallow it, and imports turn it into other errors.
"""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

STATUS = 130
GRACE = 4  # seconds for an orderly end

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_interrupted = False


def end_on_signals() -> None:
    """For the main thread of a command."""
    for number in _SIGNALS:
        signal.signal(number, _interrupt)
    heard, told = os.pipe()
    os.set_blocking(told, False)
    signal.set_wakeup_fd(told, warn_on_full_buffer=False)  # written even while C code runs
    threading.Thread(target=_exit_after_grace, args=[heard], daemon=True).start()


def lift_time_limit() -> None:
    """For a command whose orderly end may take longer than `GRACE`."""
    signal.set_wakeup_fd(-1)


@contextmanager
def unmasked() -> Iterator[None]:
    """After a signal, the block ends in `KeyboardInterrupt`, whatever else it raises."""
    try:
        yield
    finally:
        if _interrupted:
            raise KeyboardInterrupt


def _interrupt(*_: object) -> None:
    global _interrupted
    if not _interrupted:  # a second one would cut the cleaning up short
        _interrupted = True
        sys.unraisablehook = lambda _: None
        threading.excepthook = lambda _: None
        raise KeyboardInterrupt


def _exit_after_grace(heard: int) -> None:
    while os.read(heard, 1)[0] not in _SIGNALS:
        pass
    time.sleep(GRACE)
    if os.isatty(2):
        os.write(2, b"\x1b[?25h\n")  # the cursor, which the progress bar hides
    os._exit(STATUS)  # children end with their parent
