"""A cluster on loopback: the scheduler in this process, and a child process for each worker."""

import logging
import os
import subprocess
import threading
import time

import dask
import distributed
from dask.system import CPU_COUNT

from flows import children
from flows.clusters.dask_workers import DaskWorkers
from flows.clusters.threads import ONE_THREAD
from flows.clusters.worker import SETTINGS

# Results of a few hundred kilobytes would each be mapped, faulted in and unmapped again.
_KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(256 << 20),
}


class LocalWorkers(DaskWorkers):
    """Single-threaded workers that are replaced when they die."""

    def __init__(self, count: int | None = None, *, dashboard: bool = False) -> None:
        super().__init__()
        self._count = count or CPU_COUNT
        self._dashboard = dashboard
        self._processes: dict[int, subprocess.Popen[str]] = {}
        self._closing = False
        self._lock = threading.Lock()

    @property
    def slots(self) -> int:
        return self._count

    def connect(self) -> distributed.Client:
        self.cleanup.enter_context(dask.config.set(SETTINGS))
        cluster = self.cleanup.enter_context(
            distributed.LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                protocol="tcp",
                dashboard_address="127.0.0.1:0",
                scheduler_kwargs={"dashboard": self._dashboard},
                silence_logs=logging.CRITICAL,
            )
        )
        client = self.cleanup.enter_context(distributed.Client(cluster, set_as_default=False))
        self.cleanup.callback(self._stop_workers)
        for number in range(self._count):
            arguments = number, cluster.scheduler_address
            threading.Thread(target=self._keep_running, args=arguments, daemon=True).start()
        return client

    def _keep_running(self, number: int, address: str) -> None:
        environment = {**_KEEP_FREED_MEMORY, **os.environ, **ONE_THREAD}
        while True:
            with self._lock:
                if self._closing:
                    return
                process = children.spawn("flows.clusters.worker", address, environment=environment)
                self._processes[number] = process
            process.wait()
            time.sleep(0.1)

    def _stop_workers(self) -> None:
        with self._lock:
            self._closing = True
        for process in self._processes.values():
            children.stop(process)
