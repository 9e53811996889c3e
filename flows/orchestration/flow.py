"""The Prefect flow: a task for each partition, which drives Dask. A task costs 0.1 s."""

import json
import logging
import os
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from prefect import flow, task
from prefect.cache_policies import NO_CACHE
from prefect.logging import get_run_logger
from prefect.states import State

from flows.clusters.tuning import seldom_collecting
from flows.commands.job_run import JobRun
from flows.engine.engine import TaskLost
from flows.errors import RunFailed
from flows.orchestration.artifacts import FlowProgress, publish_scores
from flows.orchestration.client import Call, report_error
from flows.orchestration.leases import outlast_lost_leases
from flows.results.result import Result
from flows.settings import load_job
from storage.folder.redaction import without_secrets

Value = TypeVar("Value")

JOB_VARIABLE = "SALIENCY_JOB"
OVERRIDES_VARIABLE = "SALIENCY_JOB_OVERRIDES"  # the options of `serve`, as JSON
RETRIES = 2


def step(name: str, function: Callable[[], Value], *, is_partition: bool = False) -> Value:
    """Run a function as a Prefect task. The store does the caching.

    The engine retries batches. A partition is tried again if the worker that plans it keeps dying.
    """
    call = Call(function)

    @task(
        name="partition" if is_partition else name,
        task_run_name=name,
        cache_policy=NO_CACHE,
        persist_result=False,
        retries=RETRIES * is_partition,
        retry_delay_seconds=0,
        retry_condition_fn=lambda *_: isinstance(call.error, TaskLost),
    )
    def run() -> State[Any] | None:
        state = call.make()
        if is_partition and not call.error:
            get_run_logger().info("%s", call.result())
        return state

    run(return_state=True)
    return call.take()


def run_steps(job_run: JobRun) -> Result:
    """The body of every flow that runs a job."""
    if not any(isinstance(listener, FlowProgress) for listener in job_run.engine.progress):
        job_run.engine.progress.append(FlowProgress())
    job_run.engine.as_task = partial(step, is_partition=True)
    publish_scores(result := job_run.run(step))
    return result


@flow(name="saliency", persist_result=False, retries=0)
def run_job_file(job_file: str) -> dict[str, Any]:
    """Run a job file, given by its path or URL. This is the entry point of deployments.

    Prefect shows parameters. So give a URL without its secret, and set `SALIENCY_JOB` to all of it.
    """
    overrides = {}
    if without_secrets(whole := os.environ.get(JOB_VARIABLE, "")) == job_file:
        job_file, overrides = whole, json.loads(os.environ.get(OVERRIDES_VARIABLE, "{}"))
    try:
        with (
            seldom_collecting(),
            JobRun(load_job(job_file, **overrides), [FlowProgress()]) as job_run,
        ):
            logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it would drown the log
            job_run.warm_up()
            details = run_steps(job_run).details
    except Exception as error:
        raise RunFailed(report_error(error)) from None
    return {key: details[key] for key in ("images", "failed", "computed", "reused")}


outlast_lost_leases(run_job_file.name)
