"""Running a job as a Prefect flow in this process, with no wait that could be avoided."""

import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import TypeVar

import cloudpickle

from flows.commands.job_run import JobRun
from flows.engine.progress import Listeners
from flows.errors import BadSettings
from flows.orchestration.server import PrefectServer
from storage.folder.redaction import without_secrets

Value = TypeVar("Value")


def run_as_flow(
    name: str,
    job_run: JobRun,
    server: PrefectServer,
    body: Callable[[], Value],
    if_unchanged: Callable[[], Value] | None = None,
) -> Value:
    """`if_unchanged` takes the flow's place in a plain rerun, unless the user has a server."""
    _refuse_unpicklable_methods(job_run)
    with job_run:
        # The server, the cluster and Prefect's import each take seconds, so they overlap.
        server.start()
        job_run.warm_up()
        from flows.orchestration.client import call_in_flow

        if server.is_own():  # nobody sees what that one records
            if if_unchanged and job_run.is_unchanged():
                server.close()
                return if_unchanged()
            job_run.prepare()  # both while the server is still starting
            import_module("flows.report.page")
        run_name = without_secrets(job_run.out.url).rpartition("/")[2]
        note = Listeners(job_run.engine.progress).note  # without the flow's, which ends with it
        return call_in_flow(server.api(), name, run_name, body, note)


def _refuse_unpicklable_methods(job_run: JobRun) -> None:
    with Path(os.devnull).open("wb") as nowhere:
        try:
            cloudpickle.dump([method.map for method in job_run.methods], nowhere)
        except ValueError as error:  # a model's own explanation
            raise BadSettings(str(error)) from error
