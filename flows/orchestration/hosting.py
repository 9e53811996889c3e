"""Running a session as a Prefect flow in this process."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from flows.errors import RunFailed
from flows.orchestration.server import PrefectServer
from flows.session import Session

Value = TypeVar("Value")


def run_as_flow(
    name: str, session: Session, server: PrefectServer, body: Callable[[], Value]
) -> Value:
    """The cluster's start and Prefect's import overlap with the start of the server."""
    with session:
        server.start()
        session.warm_up()
        from prefect import flow, get_client
        from prefect.events.worker import EventsWorker
        from prefect.logging.handlers import APILogWorker
        from prefect.settings import PREFECT_API_URL, temporary_settings

        url = server.url()
        results: list[Value] = []  # not returned, since Prefect would walk through it
        as_flow = flow(name=name, flow_run_name=_run_name(session), persist_result=False)
        with temporary_settings({PREFECT_API_URL: url}), _no_console_log():
            with get_client(sync_client=True) as client:
                if error := client.api_healthcheck():
                    raise RunFailed(
                        f"Prefect's server does not answer ({error}): check PREFECT_API_URL"
                    )
            try:
                as_flow(lambda: results.append(body()))()
            finally:
                APILogWorker.drain_all()
                EventsWorker.drain_all()
    return results[0]


def _run_name(session: Session) -> str:
    # Prefect formats the name as a template.
    return session.out.url.rpartition("/")[2].replace("{", "(").replace("}", ")")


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
