"""This process as a client of a Prefect server."""

import logging
import os
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any, Generic, TypeVar, cast

import httpx
from prefect import flow
from prefect.context import FlowRunContext, SyncClientContext, TaskRunContext
from prefect.events.worker import EventsWorker
from prefect.logging import get_run_logger
from prefect.logging.handlers import APILogWorker
from prefect.settings import get_current_settings, temporary_settings
from prefect.settings.models.api import APISettings
from prefect.states import Failed, State

from flows.errors import RunFailed
from flows.orchestration.server import Api
from storage.folder.redaction import without_secrets

Value = TypeVar("Value")

SENDING_SECONDS = 10


def is_nested() -> bool:
    """Whether Prefect has a server in use already, as inside a flow or a task."""
    return any(kind.get() for kind in (FlowRunContext, TaskRunContext, SyncClientContext))


def users_api() -> Api | None:
    """The server that Prefect's settings name: in the environment, a profile, or another file."""
    api = get_current_settings().api
    if os.environ.get("PREFECT_API_URL") not in (None, api.url):  # set since Prefect's import
        api = APISettings()
    password = api.auth_string.get_secret_value() if api.auth_string else None
    return Api(api.url, password) if api.url else None


def retried_statuses() -> set[int]:
    """Prefect retries 502 and 503 by itself, but not a gateway's time-out."""
    users = cast(set[int], get_current_settings().client.retry_extra_codes or set())
    return {*users, httpx.codes.GATEWAY_TIMEOUT.value}


class Call(Generic[Value]):
    """The body of a flow or a task, whose value and error do not pass through Prefect.

    Prefect would walk the value. It would pickle the error to ~/.prefect, and log it with any
    secret that it quotes.
    """

    def __init__(self, function: Callable[[], Value]) -> None:
        self._function, self.has_ended = function, False
        self.error: Exception | None = None

    def make(self) -> State[Any] | None:
        state: State[Any] | None = None
        self.error = None
        try:
            self._value = self._function()
        except Exception as error:
            self.error, state = error, Failed(message=report_error(error))
        self.has_ended = True
        return state

    def result(self) -> Value:
        if self.error:
            raise self.error
        return self._value

    def take(self) -> Value:
        """The result, which is then let go, since Prefect holds a task long after its end."""
        value = self.result()
        del self._value
        return value


def report_error(error: Exception) -> str:
    """Log its traceback, and give it in one line. Neither holds a secret."""
    get_run_logger().error("%s", without_secrets("".join(traceback.format_exception(error))))
    return without_secrets(f"{type(error).__name__}: {error}")


def call_in_flow(
    api: Api | None,
    name: str,
    run_name: str,
    body: Callable[[], Value],
    note: Callable[[str], None] = print,
) -> Value:
    """Call a function in a new run of the flow `name`. Once begun, it outlasts the server."""
    call = Call(body)

    @flow(name=name, flow_run_name=lambda: run_name, persist_result=False, retries=0)
    def run() -> State[Any] | None:
        return call.make()

    with _no_console_log(), connected(api):
        try:
            run(return_state=True)
        except httpx.HTTPError as error:
            if not call.has_ended:
                raise
            note(f"Prefect's server did not record the end of the run ({cause_of(error)}).")
        finally:
            _send_what_is_queued()
    return call.result()


@contextmanager
def connected(api: Api | None) -> Iterator[None]:
    """Prefect's calls in the block share one client of a server that is known to accept them.

    Without `api`, it is the server that is in use already.
    """
    changes: dict[Any, Any] = {"client.retry_extra_codes": retried_statuses()}
    if api:
        changes |= {"api.url": api.url, "api.auth_string": api.password}
    with temporary_settings(changes), ExitStack() as stack:
        try:
            # Not the health check, which asks for no password.
            stack.enter_context(SyncClientContext()).client.hello()
        except (httpx.HTTPError, RuntimeError) as error:
            raise RunFailed(
                f"Prefect's server does not answer ({cause_of(error)}): check PREFECT_API_URL in "
                "the environment or your Prefect profile, and the password or key if it needs one"
            ) from None
        try:
            yield
        except httpx.HTTPError as error:
            raise RunFailed(f"lost Prefect's server ({cause_of(error)}): run again") from None


def _send_what_is_queued() -> None:
    """Logs and task runs would be lost when the server or this process ends."""
    # In a thread that runs an event loop, as a notebook's does, `drain_all` would not wait.
    with ThreadPoolExecutor(1) as pool:
        for sender in (APILogWorker, EventsWorker):
            logging.getLogger(sender.__name__).setLevel(logging.ERROR)  # it counts down aloud
            pool.submit(sender.drain_all, timeout=SENDING_SECONDS).result()


def cause_of(error: BaseException) -> str:
    """Without the URL, which may hold a password."""
    if isinstance(error, httpx.HTTPStatusError):
        return f"{error.response.status_code} {error.response.reason_phrase}"
    return cause_of(error.__cause__) if error.__cause__ else str(error) or type(error).__name__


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
