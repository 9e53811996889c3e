"""The Prefect flow: a few coarse tasks that drive Dask. One for each batch would be slow."""

import logging
import os
from collections.abc import Callable
from typing import Any, TypeVar

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.states import State

from flows.commands.job_run import JobRun
from flows.errors import RunFailed
from flows.orchestration.artifacts import FlowProgress, publish_scores
from flows.orchestration.client import Call, report_error
from flows.orchestration.leases import outlast_lost_leases
from flows.results.result import Result
from flows.settings import load_job
from storage.folder.redaction import without_secrets

Value = TypeVar("Value")

JOB_VARIABLE = "SALIENCY_JOB"


def step(name: str, function: Callable[[], Value]) -> Value:
    """Run a function as a Prefect task. The store does the caching, and the engine the retrying."""
    call = Call(function)

    @task(name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
    def run() -> State[Any] | None:
        return call.make()

    run(return_state=True)
    return call.result()


def run_steps(job_run: JobRun) -> Result:
    """The body of every flow that runs a job."""
    if not any(isinstance(listener, FlowProgress) for listener in job_run.engine.progress):
        job_run.engine.progress.append(FlowProgress())
    step("identify", job_run.identify)
    step("compute", job_run.compute)
    result = step("gather", job_run.gather)
    step("report", lambda: job_run.report(result))
    step("finish", lambda: job_run.finish(result))
    publish_scores(result)
    return result


@flow(name="saliency", persist_result=False, retries=0)
def run_job_file(job_file: str) -> dict[str, Any]:
    """Run a job file, given by its path or URL. This is the entry point of deployments.

    Prefect shows parameters. So give a URL without its secret, and set `SALIENCY_JOB` to all of it.
    """
    if without_secrets(whole := os.environ.get(JOB_VARIABLE, "")) == job_file:
        job_file = whole
    try:
        with JobRun(load_job(job_file), [FlowProgress()]) as job_run:
            logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would drown the log
            job_run.warm_up()
            details = run_steps(job_run).details
    except Exception as error:
        raise RunFailed(report_error(error)) from None
    return {key: details[key] for key in ("images", "failed", "computed", "reused")}


outlast_lost_leases(run_job_file.name)
