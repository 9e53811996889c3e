"""This process as a client of a Prefect server."""

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

import httpx
from prefect import flow
from prefect.context import SyncClientContext
from prefect.events.worker import EventsWorker
from prefect.logging.handlers import APILogWorker
from prefect.settings import PREFECT_API_URL, temporary_settings
from prefect.states import Failed, State

from flows.errors import RunFailed

Value = TypeVar("Value")

SENDING_SECONDS = 10


def call_in_flow(url: str, name: str, run_name: str, body: Callable[[], Value]) -> Value:
    """Call a function in a new run of the flow `name`, on the server at `url`."""
    # Neither passes through Prefect, which would walk a value and pickle an error to ~/.prefect.
    values: list[Value] = []
    errors: list[Exception] = []

    @flow(name=name, flow_run_name=lambda: run_name, persist_result=False, retries=0)
    def call() -> State[Any] | None:
        try:
            values.append(body())
        except Exception as error:
            errors.append(error)
            return Failed(message=f"{type(error).__name__}: {error}")
        return None

    with _no_console_log(), connected(url):
        try:
            call(return_state=True)
        finally:
            _send_what_is_queued()
    if errors:
        raise errors[0]
    return values[0]


@contextmanager
def connected(url: str) -> Iterator[None]:
    """Prefect's calls in the block share one client of a server that is known to accept them."""
    with ExitStack() as stack:
        if url != PREFECT_API_URL.value():  # Prefect takes long over any change of its settings
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
        try:
            # Not the health check, which asks for no password.
            stack.enter_context(SyncClientContext()).client.hello()
        except (httpx.HTTPError, RuntimeError) as error:
            raise RunFailed(
                f"Prefect's server does not answer ({_cause(error)}): "
                "check PREFECT_API_URL, and the password or key if it needs one"
            ) from None
        try:
            yield
        except httpx.HTTPError as error:
            raise RunFailed(f"lost Prefect's server ({_cause(error)}): run again") from error


def _send_what_is_queued() -> None:
    """Logs and task runs would be lost when the server or this process ends."""
    # In a thread that runs an event loop, as a notebook's does, `drain_all` would not wait.
    with ThreadPoolExecutor(1) as pool:
        for sender in (APILogWorker, EventsWorker):
            pool.submit(sender.drain_all, timeout=SENDING_SECONDS).result()


def _cause(error: BaseException) -> str:
    """Without the URL, which may hold a password."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"{error.response.status_code} {error.response.reason_phrase}"
    return _cause(error.__cause__) if error.__cause__ else str(error) or type(error).__name__


@contextmanager
def _no_console_log() -> Iterator[None]:
    """The caller reports progress and errors. Prefect's log still reaches its server."""
    logger = logging.getLogger("prefect")
    before, logger.propagate = logger.propagate, False
    silence = logging.NullHandler()
    logger.addHandler(silence)
    try:
        yield
    finally:
        logger.propagate = before
        logger.removeHandler(silence)
