"""Running a session as a Prefect flow in this process, with no wait that could be avoided."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import cloudpickle

from flows.errors import BadSettings
from flows.orchestration.server import PrefectServer
from flows.session import Session

Value = TypeVar("Value")


def run_as_flow(
    name: str, session: Session, server: PrefectServer, body: Callable[[], Value]
) -> Value:
    _refuse_unpicklable_methods(session)
    with session:
        # The server, the cluster and Prefect's import each take seconds, so they overlap.
        server.start()
        session.warm_up()
        from flows.orchestration.client import call_in_flow

        return call_in_flow(server.url(), name, session.out.url.rpartition("/")[2], body)


def _refuse_unpicklable_methods(session: Session) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        try:
            cloudpickle.dump([method.map for method in session.methods], nowhere)
        except ValueError as error:  # a model's own explanation
            raise BadSettings(str(error)) from error
