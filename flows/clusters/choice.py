"""Which cluster a job runs on."""

from flows.engine.workers import Workers
from flows.settings import Job


def workers_for(job: Job, run_id: str) -> Workers:
    """Nothing is started or contacted yet."""
    from flows.clusters.local import LocalWorkers

    return LocalWorkers(job.workers, dashboard=job.dashboard)
