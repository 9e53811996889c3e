"""Which cluster a job runs on."""

from collections.abc import Callable

from flows.engine.workers import Workers
from flows.settings import Job


def workers_for(job: Job, run_id: str, note: Callable[[str], None]) -> Workers:
    """Checks the job's settings for its cluster. Nothing is started or contacted yet."""
    if not (job.scheduler or job.slurm):
        from flows.clusters.local import LocalWorkers

        return LocalWorkers(job.workers, note, dashboard=job.dashboard)

    from flows.clusters.admission import Ticket
    from flows.clusters.running import RunningCluster
    from flows.clusters.slurm import SlurmWorkers

    ticket = Ticket(job.store, run_id)
    if job.slurm:
        return SlurmWorkers(job.slurm, ticket, note, dashboard=job.dashboard)
    return RunningCluster(str(job.scheduler), job.tls, ticket, note)
