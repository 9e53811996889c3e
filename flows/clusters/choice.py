"""Which workers a command gets. Dask's scheduler is slow to import, so it is imported late."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from dask.system import CPU_COUNT

from flows.clusters.tuning import use_one_thread_per_task
from flows.engine.workers import Threads, Workers

if TYPE_CHECKING:
    from flows.settings import Job

LONG_SECONDS = 2  # of work, from which processes repay their start


def workers_here(
    pictures: int, *, seconds_each: float, risky: bool = False, most: int = CPU_COUNT
) -> Workers:
    """Threads for little work, since they start at once. Otherwise local workers, not yet started.

    Args:
        seconds_each: A rough cost of one small picture.
        risky: Whether a picture may well crash or hang its worker, which only processes survive.
        most: A limit on the number of workers.
    """
    count = min(most, CPU_COUNT)
    if risky or pictures * seconds_each >= LONG_SECONDS:
        from flows.clusters.local import LocalWorkers

        return LocalWorkers(count)
    if pictures >= count:
        use_one_thread_per_task()
    return Threads(count)


def workers_for(job: "Job", run_id: str, note: Callable[[str], None]) -> Workers:
    """Checks the job's settings for its cluster. Nothing is started or contacted yet."""
    if not (job.scheduler or job.slurm):
        from flows.clusters.local import LocalWorkers

        return LocalWorkers(job.workers, note, dashboard=job.dashboard)

    from flows.clusters.admission import Requirements
    from flows.clusters.running import RunningWorkers
    from flows.clusters.slurm import SlurmWorkers

    requirements = Requirements(job.store, run_id)
    if job.slurm:
        return SlurmWorkers(job.slurm, requirements, note, dashboard=job.dashboard)
    return RunningWorkers(str(job.scheduler), job.tls, requirements, note)
