"""A cluster on SLURM: the scheduler in this process, and workers in batch jobs, over TLS."""

import os
import shutil
import socket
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

from flows.clusters import children, slurm_queue
from flows.clusters.admission import GuardedWorkers, Ticket
from flows.clusters.keys import new_tls_key, write_secret
from flows.clusters.nodes import announce_dashboard, start_scheduler
from flows.clusters.slurm_script import job_script
from flows.clusters.worker import SETTINGS
from flows.engine.tasks import Kit
from flows.errors import BadSettings, RunFailed
from flows.settings.job import Slurm

FIRST_LOOK_SECONDS, LONGEST_WAIT_SECONDS = 2, 30  # the waits between looks at the queue double


class SlurmWorkers(GuardedWorkers):
    """A job that has worked and ends, as at its time limit, is submitted again."""

    def __init__(
        self, settings: Slurm, ticket: Ticket, note: Callable[[str], None], *, dashboard: bool
    ) -> None:
        super().__init__(ticket, note)
        _check_machine(settings)
        self._settings, self._dashboard = settings, dashboard
        self._name = f"saliency-{ticket.run_id}"
        self._labels = (f"job{number}" for number in count())
        self._jobs: dict[str, str] = {}  # labels, which start their workers' names, by job id
        self._arrivals = _Arrivals()
        self._submitted = self._next_look = 0.0

    @property
    def slots(self) -> int:
        """Those that were asked for, so that batches are cut for jobs that are still pending."""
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
            job_script,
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
                f"{self.client.scheduler.address}: {self._last_words(job)}"
            )
            if not self._jobs:
                raise RunFailed(problem)
            self.note(problem)
        if any(state.startswith("pending") for state in states.values()):
            counts = sorted(Counter(states.values()).items())
            self.note("SLURM jobs: " + ", ".join(f"{n} {state}" for state, n in counts))

    def _log(self, job: str) -> Path:
        return Path(self._settings.logs, f"{self._name}-{job}.log")

    def _last_words(self, job: str) -> str:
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


def _check_machine(settings: Slurm) -> None:
    if not find_spec("dask_jobqueue"):
        raise BadSettings("[slurm] needs the slurm extra: pip install '.[slurm]' in the checkout")
    if not shutil.which("sbatch"):
        raise BadSettings("[slurm] needs sbatch, which is not on PATH: run on a login node")
    if settings.interface and settings.interface not in (known := list(psutil.net_if_addrs())):
        raise BadSettings(f"slurm.interface: there is no {settings.interface!r} here, only {known}")
