"""A cluster on SLURM: the scheduler in this process, and workers in batch jobs, over TLS."""

import os
import shlex
import shutil
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import mkdtemp

import dask
import distributed
import psutil
from dask.utils import parse_bytes

from flows.clusters import children, nodes, slurm_queue, tls
from flows.clusters.admission import GuardedWorkers, Requirements
from flows.clusters.keys import new_tls_key, write_secret
from flows.clusters.nanny import SETTINGS
from flows.clusters.nodes import GPUS_VARIABLE, announce_dashboard, start_scheduler
from flows.clusters.resources import worker_resources
from flows.clusters.tuning import ONE_THREAD
from flows.engine.partition import Kit
from flows.errors import BadSettings, RunFailed
from flows.settings.clusters import Slurm

FIRST_LOOK_SECONDS, LONGEST_WAIT_SECONDS = 2, 30  # the waits between looks at the queue double
# Dask leaves its scratch files on the node, and SLURM does not always clear them.
_OWN_TEMPORARY_FOLDER = """\
TMPDIR=$(mktemp -d "${TMPDIR:-/tmp}/saliency-XXXXXXXX" || mktemp -d /tmp/saliency-XXXXXXXX) || exit
export TMPDIR
trap 'rm -rf "$TMPDIR"' EXIT"""


class SlurmWorkers(GuardedWorkers):
    """A job that has worked and ends, as at its time limit, is submitted again."""

    def __init__(
        self,
        settings: Slurm,
        requirements: Requirements,
        note: Callable[[str], None],
        *,
        dashboard: bool,
    ) -> None:
        super().__init__(requirements, note)
        _check_machine(settings)
        self._settings, self._dashboard = settings, dashboard
        if settings.gpus:
            self._offered = {*worker_resources(settings.gpus, settings.cores)}
        self._name = f"saliency-{requirements.run_id}"
        self._labels = (f"job{number}" for number in count())
        self._jobs: dict[str, str] = {}  # by job id, the label that starts its workers' names
        self._arrivals = _Arrivals()
        self._submitted = self._next_look = 0.0

    @property
    def slots(self) -> int:
        """Pending jobs count too, so that there are batches for them when they start."""
        if self._jobs:
            self._tend_jobs()
        return self._settings.jobs * self._settings.cores

    @contextmanager
    def share(self, kit: Kit) -> Iterator[Callable[[], Kit]]:
        self.start()
        while not self._arrivals.labels:
            self._tend_jobs()
            time.sleep(0.1)
        with super().share(kit) as fetch:
            yield fetch

    def connect(self) -> distributed.Client:
        Path(self._settings.logs).mkdir(parents=True, exist_ok=True)
        # The run's key lies where the nodes see it and other users do not.
        private = mkdtemp(prefix=".tls-", dir=self._settings.logs)
        scratch = mkdtemp(prefix="saliency-")
        self._cleaner = children.spawn(
            slurm_queue.__name__, self._name, private, scratch, environment=os.environ
        )
        self.cleanup.callback(self._cleaner.communicate)
        self.cleanup.enter_context(dask.config.set({**SETTINGS, "temporary-directory": scratch}))
        key, interface = new_tls_key(), self._settings.interface
        host = None if interface else socket.gethostname()
        client = start_scheduler(
            self.cleanup, key, host=host, interface=interface, dashboard=self._dashboard
        )
        client.cluster.scheduler.add_plugin(self._arrivals)
        announce_dashboard(client.cluster.scheduler, Path(scratch), self.note)
        self._script = partial(
            _job_script,
            self._settings,
            name=self._name,
            scheduler=client.scheduler.address,
            key=write_secret(Path(private, "run.pem"), key),
            log=self._log("%j"),
        )
        for _ in range(self._settings.jobs):
            self._submit_job()
        self._submitted = time.monotonic()
        self._next_look = self._submitted + FIRST_LOOK_SECONDS
        self.note(f"Submitted {len(self._jobs)} SLURM job(s) named {self._name}.")
        return client

    def _submit_job(self) -> None:
        label = next(self._labels)
        job = slurm_queue.submit(self._script(label=label))
        print(job, file=self._cleaner.stdin, flush=True)
        self._jobs[job] = label

    def _tend_jobs(self) -> None:
        """Replace the jobs that have ended, and say so while any are pending."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + min(LONGEST_WAIT_SECONDS, now - self._submitted)
        if (states := slurm_queue.queued(self._name, self._jobs)) is None:
            return
        for job in sorted(self._jobs.keys() - states.keys()):
            if self._jobs.pop(job) in self._arrivals.labels:
                self.note(f"SLURM job {job} has ended. Submitting another.")
                self._submit_job()
                continue
            problem = (
                f"SLURM job {job} ended before its workers reached "
                f"{self.client.scheduler.address}: {self._end_of_log(job)}"
            )
            if not self._jobs:
                raise RunFailed(problem)
            self.note(problem)
        if any(state.startswith("pending") for state in states.values()):
            counts = sorted(Counter(states.values()).items())
            self.note("SLURM jobs: " + ", ".join(f"{n} {state}" for state, n in counts))

    def _log(self, job: str) -> Path:
        return Path(self._settings.logs, f"{self._name}-{job}.log")

    def _end_of_log(self, job: str) -> str:
        log = self._log(job.partition(";")[0])
        if not log.exists():
            return f"it left no log, so it was cancelled or the nodes do not see {log.parent}"
        last = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return f"{log} ends with {last!r}"


class _Arrivals(distributed.SchedulerPlugin):
    """The labels of the jobs from which a worker has connected."""

    def __init__(self) -> None:
        self.labels: set[str] = set()

    def add_worker(self, scheduler: distributed.Scheduler, worker: str) -> None:
        self.labels.add(str(scheduler.workers[worker].name).partition("-")[0])


def _job_script(
    settings: Slurm, *, name: str, label: str, scheduler: str, key: Path, log: Path
) -> str:
    """`name` is the job's in the queue, and `label` starts the names of its workers."""
    from dask_jobqueue.slurm import SLURMJob

    environment = {**ONE_THREAD, "PYTHONSAFEPATH": "1", GPUS_VARIABLE: str(settings.gpus)} | {
        "DASK_" + setting.upper().replace(".", "__").replace("-", "_"): str(value)
        for setting, value in SETTINGS.items()
    }
    exports = [f"export {variable}={shlex.quote(text)}" for variable, text in environment.items()]
    options = [f"--tls-ca-file={key}", f"--tls-cert={key}", "--memory-limit=0"]
    options += [
        "--no-dashboard",
        f"--worker-class={nodes.__name__}.Worker",
        f"--preload={tls.__name__}",
    ]
    gpus = [f"--gres=gpu:{settings.gpus}"] if settings.gpus else []
    return SLURMJob(
        scheduler,
        name=label,
        job_name=name,
        cores=settings.cores,
        processes=settings.cores,
        memory=settings.memory,
        job_mem=f"{parse_bytes(settings.memory) >> 20}M",  # or it is rounded up to whole GiB
        walltime=settings.walltime,
        queue=settings.queue,
        account=settings.account,
        protocol="tls",
        interface=settings.worker_interface,
        python=shlex.quote(sys.executable),
        worker_extra_args=list(map(shlex.quote, options)),
        # Both, since a `log-directory` in Dask's configuration would take the errors elsewhere.
        job_extra_directives=[f'--output="{log}"', f'--error="{log}"', *gpus, *settings.directives],
        job_script_prologue=[*settings.prologue, *exports, _OWN_TEMPORARY_FOLDER],
    ).job_script()


def _check_machine(settings: Slurm) -> None:
    if not find_spec("dask_jobqueue"):
        raise BadSettings("[slurm] needs the slurm extra: pip install '.[slurm]' in the checkout")
    if not shutil.which("sbatch"):
        raise BadSettings("[slurm] needs sbatch, which is not on PATH: run on a login node")
    if settings.interface and settings.interface not in (known := list(psutil.net_if_addrs())):
        raise BadSettings(f"slurm.interface: there is no {settings.interface!r} here, only {known}")
