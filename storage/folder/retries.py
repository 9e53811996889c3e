"""Asking again after a fault that may pass. Retries are limited by time, not by number."""

import math
import os
import random
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from storage.errors import BadInput, Unavailable

RETRY_VARIABLE = "SALIENCY_RETRY_SECONDS"
_FIRST_PAUSE = 0.1
_retrying = ContextVar("retrying", default=True)

Result = TypeVar("Result")


def patience() -> float:
    """For how many seconds a request is retried."""
    try:
        seconds = abs(float(os.environ.get(RETRY_VARIABLE, 60)))
    except ValueError:
        seconds = math.nan
    if not seconds < 1e9:
        raise BadInput(f"Set {RETRY_VARIABLE} to a number of seconds")
    return seconds if _retrying.get() else 0


def longest_pause(seconds: float) -> float:
    return max(seconds / 12, 2 * _FIRST_PAUSE)


@contextmanager
def single_attempts() -> Iterator[None]:
    """For a caller that does the retrying itself."""
    token = _retrying.set(False)
    try:
        yield
    finally:
        _retrying.reset(token)


def persistently(request: Callable[[], Result]) -> Result:
    """Repeats a request that is `Unavailable`, and never sooner than the server asks."""
    seconds, pause = patience(), _FIRST_PAUSE
    deadline = time.monotonic() + seconds
    while True:
        try:
            return request()
        except Unavailable as error:
            wait = max(error.retry_after, pause * random.uniform(0.75, 1.25))
            if time.monotonic() + wait > deadline:
                raise
        time.sleep(wait)
        pause = min(2 * pause, longest_pause(seconds))
