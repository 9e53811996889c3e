"""Running a job from Python."""

from typing import Any

from flows.clusters.tuning import seldom_collecting
from flows.commands.console import ConsoleProgress
from flows.commands.job_run import JobRun
from flows.orchestration.hosting import run_as_flow
from flows.orchestration.server import prefect_server
from flows.results.result import Result
from flows.settings import make_job


@seldom_collecting()
def run(images: Any, *, progress: bool = True, **settings: Any) -> Result:
    """Run a job through Prefect and Dask, and compute only what its store lacks.

    Args:
        images: A folder, archive, catalogue, URL or pattern of shards; a list of pictures' paths,
            or a pandas, Arrow or Dask table of them; a list of data sets; or a job or job file.
        progress: Whether to show progress on standard error.
        settings: Any key of a job file, such as `methods`, `light`, `masks`, `out` and `store`.
            A method may also be a callable from an RGB uint8 image to a map in [0, 1], and
            `scheduler` a Dask `Client`.

    Raises:
        ValueError: The settings or the input are wrong. Nothing has been started.
        RunFailed, OSError: The run could not finish. Images that fail alone raise nothing, and
            are in `Result.failures`.
    """
    job = make_job(images, **settings)
    listeners = [ConsoleProgress()] if progress else []

    def body() -> Result:
        from flows.orchestration.flow import run_steps

        return run_steps(job_run)

    with prefect_server() as server:
        job_run = JobRun(job, listeners, while_scanning=server.starting_if_slow)
        return Result(job, run_as_flow("saliency", job_run, server, body, job_run.run).details)
