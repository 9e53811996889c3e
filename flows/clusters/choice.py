"""Which workers a command gets. Dask's scheduler is slow to import, so it is imported late."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

from dask.system import CPU_COUNT

from flows.clusters.tuning import use_one_thread_per_task
from flows.engine.workers import Threads, Workers
from saliency_tasks.models.devices import GPU, NO_GPU_HERE, ONNX_GPU, gpu_resources, gpus, uses_gpu
from saliency_tasks.stage import Stage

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


def workers_for(
    job: "Job", stages: Sequence[Stage], run_id: str, note: Callable[[str], None]
) -> Workers:
    """Checks the job's settings for its cluster. Nothing is started or contacted yet."""
    from flows.clusters.resources import check_device, fitting_workers

    check = partial(check_device, job.device, stages, note=note)
    if not (job.scheduler or job.slurm):
        from distributed.system import MEMORY_LIMIT

        from flows.clusters.local import LocalWorkers

        found = 0 if (is_cpu := job.device == "cpu") else len(gpus())
        check(offered := gpu_resources(found), NO_GPU_HERE)
        is_used = uses_gpu(stages, offered)
        count = job.workers or fitting_workers(stages, MEMORY_LIMIT, on_gpu=offered)
        return LocalWorkers(
            count, note, dashboard=job.dashboard, gpus=found * is_used, hides_gpus=is_cpu
        )

    from flows.clusters.admission import Requirements
    from flows.clusters.running import RunningWorkers
    from flows.clusters.slurm import SlurmWorkers
    from flows.settings.clusters import ClientAddress

    requirements = Requirements(job.store, run_id)
    if job.slurm:
        slurm = job.slurm.model_copy(update={"gpus": 0} if job.device == "cpu" else {})
        check(gpu_resources(slurm.gpus), "[slurm] asks for none: set its gpus")
        return SlurmWorkers(slurm, requirements, note, dashboard=job.dashboard)
    device = job.device if uses_gpu(stages, (GPU, ONNX_GPU)) else "cpu"
    client = job.scheduler.client if isinstance(job.scheduler, ClientAddress) else None
    return RunningWorkers(client or str(job.scheduler), job.tls, requirements, note, device, check)
