"""A cluster on loopback, over TLS: the scheduler here, and the workers in a process group."""

import json
import os
import secrets
import shutil
import subprocess
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError, ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import gettempdir
from typing import Any
from weakref import WeakSet

import dask
import distributed
from dask.system import CPU_COUNT

from flows.clusters import children, nanny
from flows.clusters.cluster import DaskWorkers
from flows.clusters.keys import new_tls_key
from flows.clusters.nodes import GPUS_VARIABLE, announce_dashboard, start_scheduler
from flows.clusters.resources import CORE
from flows.clusters.tls import isolate_tls_errors
from flows.clusters.tuning import ONE_THREAD
from flows.engine.workers import Graph
from flows.errors import RunFailed
from saliency_tasks.models.devices import gpu_resources

START_ATTEMPTS = 3  # failures in a row for each worker, after which the run gives up


class LocalWorkers(DaskWorkers):
    """Single-threaded workers that are replaced when they die."""

    def __init__(
        self,
        count: int | None = None,
        note: Callable[[str], None] = print,
        *,
        dashboard: bool = False,
        gpus: int = 0,
        hides_gpus: bool = False,
    ) -> None:
        """Each of the `gpus` gets a worker beside the `count` others."""
        super().__init__()
        self._count, self._gpus = (count or CPU_COUNT) + gpus, gpus
        self._hidden = {"CUDA_VISIBLE_DEVICES": ""} if hides_gpus else {}
        self._offered = {*gpu_resources(gpus), CORE} if gpus else set()
        self._note, self._dashboard = note, dashboard
        self._scratch = Path(gettempdir(), f"saliency-{secrets.token_hex(6)}")
        self._futures: WeakSet[Future[Any]] = WeakSet()
        self._ended: RunFailed | None = None
        self._lock = threading.Lock()

    @property
    def slots(self) -> int:
        return self._count

    def connect(self) -> distributed.Client:
        # In a thread, since Ctrl-C would leave a half-started scheduler that nothing closes.
        with ThreadPoolExecutor(1) as pool:
            client = pool.submit(self._connect).result()
        announce_dashboard(client.cluster.scheduler, self._scratch, self._note)
        return client

    def _connect(self) -> distributed.Client:
        self.cleanup.callback(shutil.rmtree, self._scratch, ignore_errors=True)
        self._nanny = self._spawn()  # its imports overlap with the scheduler's start
        self.cleanup.callback(lambda: children.stop(self._nanny))
        self._scratch.mkdir(0o700, exist_ok=True)
        settings = {**nanny.SETTINGS, "temporary-directory": str(self._scratch)}
        self.cleanup.enter_context(dask.config.set(settings))
        isolate_tls_errors()
        key = new_tls_key()
        client = start_scheduler(self.cleanup, key, host="127.0.0.1", dashboard=self._dashboard)
        self.cleanup.callback(self._end, "the workers have been stopped")
        contact = json.dumps({"scheduler": client.scheduler.address, "key": key})
        threading.Thread(target=self._watch, args=[contact], daemon=True).start()
        return client

    def submit(self, graph: Graph) -> Future[Any]:
        with self._lock:
            if self._ended:
                raise self._ended
            future = super().submit(graph)
            self._futures.add(future)
        return future

    def _spawn(self) -> subprocess.Popen[str]:
        scratch = str(self._scratch)
        environment = {
            **os.environ,
            **ONE_THREAD,
            "TMPDIR": scratch,
            GPUS_VARIABLE: str(self._gpus),
        }
        return children.spawn(
            nanny.__name__,
            str(self._count),
            scratch,
            environment=environment | self._hidden,
            answers=True,
        )

    def _watch(self, contact: str) -> None:
        """Replace the nanny if it is killed, and give up if no worker ever starts."""
        deaths, cause = 0, ""
        while deaths < START_ATTEMPTS * self._count:
            with suppress(BrokenPipeError, ValueError):  # the nanny has died or been stopped
                print(contact, file=self._nanny.stdin, flush=True)
                for line in map(str.strip, self._nanny.stdout or ()):
                    if line == nanny.READY:
                        deaths, cause = 0, ""
                    elif line:
                        cause = line
                    elif (deaths := deaths + 1) >= START_ATTEMPTS * self._count:
                        break
            deaths += self._count
            with self._lock:
                if self._ended:
                    return
                children.stop(self._nanny)
                self._nanny = self._spawn()
        self._end(f"no local worker can start: {cause or 'each is killed; is memory short?'}")

    def _end(self, reason: str) -> None:
        with self._lock:
            self._ended = RunFailed(reason)
            children.stop(self._nanny)
        for future in list(self._futures):
            with suppress(InvalidStateError):
                future.set_exception(self._ended)
