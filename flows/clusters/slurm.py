"""A cluster on SLURM: the scheduler in this process, and workers in batch jobs, over TLS."""

import logging
import os
import shlex
import shutil
import socket
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import dask
import distributed
import psutil

from flows import children
from flows.clusters import slurm_queue
from flows.clusters.admission import GuardedWorkers, Ticket
from flows.clusters.threads import ONE_THREAD
from flows.clusters.worker import SETTINGS
from flows.engine.tasks import Kit
from flows.errors import BadSettings, RunFailed
from flows.settings.job import Slurm

QUIET_SECONDS = 30  # between looks at the queue, once the run is under way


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
        security, interface = distributed.Security.temporary(), self._settings.interface
        self.cleanup.enter_context(dask.config.set(SETTINGS))
        self._cluster = cluster = self.cleanup.enter_context(
            distributed.LocalCluster(
                n_workers=0,
                host=None if interface else socket.gethostname(),
                interface=interface,
                protocol="tls",
                security=security,
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": self._dashboard},
                silence_logs=logging.CRITICAL,
            )
        )
        cluster.scheduler.add_plugin(self._arrivals)
        client = self.cleanup.enter_context(distributed.Client(cluster, set_as_default=False))
        self._key = self._write_key(security)
        if self._dashboard:
            self.note(f"Dashboard: http://127.0.0.1:{cluster.scheduler.http_server.port}/status")
        canceller = children.spawn(slurm_queue.__name__, self._name, environment=os.environ)
        self.cleanup.callback(canceller.communicate)
        for _ in range(self._settings.jobs):
            self._submit_job()
        self._submitted = time.monotonic()
        self._next_look = self._submitted + 2
        self.note(f"Submitted {len(self._jobs)} SLURM job(s) named {self._name}.")
        return client

    def _write_key(self, security: distributed.Security) -> str:
        """The run's own key and certificate, where the nodes see them and other users do not."""
        Path(self._settings.logs).mkdir(parents=True, exist_ok=True)
        private = TemporaryDirectory(prefix=".tls-", dir=self._settings.logs)
        file = Path(self.cleanup.enter_context(private), "run.pem")
        file.touch(0o600)
        pems = security.get_tls_config_for_role("worker")
        file.write_text(pems["cert"] + pems["key"])
        return str(file)

    def _submit_job(self) -> None:
        from dask_jobqueue.slurm import SLURMJob

        settings, label = self._settings, next(self._labels)
        environment = {**ONE_THREAD, "PYTHONSAFEPATH": "1"} | {
            f"DASK_{key.upper().replace('.', '__').replace('-', '_')}": str(value)
            for key, value in SETTINGS.items()
        }
        exports = [f"export {key}={shlex.quote(value)}" for key, value in environment.items()]
        arguments = ["--tls-ca-file", self._key, "--tls-cert", self._key, "--memory-limit", "0"]
        arguments += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]

        async def submit() -> str:
            job = SLURMJob(
                self._cluster.scheduler_address,
                name=label,
                job_name=self._name,
                cores=settings.cores,
                processes=settings.cores,
                memory=settings.memory,
                walltime=settings.walltime,
                queue=settings.queue,
                account=settings.account,
                protocol="tls",
                interface=settings.worker_interface,
                python=shlex.quote(sys.executable),
                worker_extra_args=[shlex.quote(argument) for argument in arguments],
                job_extra_directives=[f'--output="{self._log("%j")}"', *settings.directives],
                job_script_prologue=[*settings.prologue, *exports],
            )
            await job.start()
            return job.job_id

        try:
            self._jobs[self._cluster.sync(submit)] = label
        except RuntimeError as error:
            reason = str(error).rpartition("stderr:")[2].strip()
            raise RunFailed(f"SLURM refused the job ({reason}): check [slurm]") from None

    def _tend_jobs(self) -> None:
        """Replace the jobs that have ended, and say so while any are pending."""
        if (now := time.monotonic()) < self._next_look:
            return
        self._next_look = now + min(QUIET_SECONDS, now - self._submitted)
        if (states := slurm_queue.queued(self._name)) is None:
            return
        for job in sorted(self._jobs.keys() - states.keys()):
            if self._jobs.pop(job) in self._arrivals.labels:
                self.note(f"SLURM job {job} has ended. Submitting another.")
                self._submit_job()
                continue
            problem = (
                f"SLURM job {job} ended before its workers reached "
                f"{self._cluster.scheduler_address}: {self._last_words(job)}"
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
        log = self._log(job)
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
    if not (find_spec("dask_jobqueue") and find_spec("cryptography")):
        raise BadSettings("[slurm] needs the slurm extra: pip install '.[slurm]' in the checkout")
    if not shutil.which("sbatch"):
        raise BadSettings("[slurm] needs sbatch, which is not on PATH: run on a login node")
    if settings.interface and settings.interface not in (known := list(psutil.net_if_addrs())):
        raise BadSettings(f"slurm.interface: there is no {settings.interface!r} here, only {known}")
