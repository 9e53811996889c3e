"""The Prefect flow: a few coarse tasks that drive Dask. One for each batch would be slow."""

import logging
from collections.abc import Callable
from typing import Any, TypeVar

from prefect import flow, task
from prefect.cache_policies import NO_CACHE

from flows.job_run import JobRun
from flows.orchestration.artifacts import FlowProgress, publish_scores
from flows.results.result import Result
from flows.settings import load_job

Value = TypeVar("Value")


def step(name: str, function: Callable[[], Value]) -> Value:
    """Run a function as a Prefect task. The store does the caching, and the engine the retrying."""

    @task(name=name, cache_policy=NO_CACHE, persist_result=False, retries=0)
    def call() -> Value:
        return function()

    return call()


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
    """Run a job file, given by its path or URL. This is the entry point of deployments."""
    with JobRun(load_job(job_file), [FlowProgress()]) as job_run:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would drown the run's log
        job_run.warm_up()
        details = run_steps(job_run).details
    return {key: details[key] for key in ("images", "failed", "computed", "reused")}
