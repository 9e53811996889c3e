"""What the scheduler and the driver spend on a batch and on an image, beside the workers' time.

The scheduler is a process of its own here, as on a cluster. Runs that differ only in the number of
batches give the cost of a batch. Each is sent as one task, as it is on a large cluster.
"""

import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import psutil

from benchmarks.commands import measure
from benchmarks.timing import print_table, seconds_each, use_one_core
from flows.clusters.tuning import ONE_THREAD
from saliency_tasks import detect, score
from storage.decoding import decode_image, decode_mask
from tests.clusters import DASK, NO_DASHBOARD, background
from tests.servers import free_ports

IMAGES = 1000
SMALL_MB = 8
AS_IF_CROWDED = """
import flows.__main__, flows.clusters.cluster
flows.clusters.cluster.CROWDED_SLOTS = 0
flows.__main__.main()
"""


class Cost(NamedTuple):
    batches: int
    scheduler: float  # processor seconds
    driver: float
    stored: int  # bytes


def run(data: Path, address: str, scheduler: psutil.Process, method: str, **keys: float) -> Cost:
    with TemporaryDirectory() as scratch:
        job, out = Path(scratch, "job.toml"), Path(scratch, "out")
        settings = {"images": str(data), "methods": method, "out": str(out), **keys}
        job.write_text("".join(f"{key} = {value!r}\n" for key, value in settings.items()))
        before = sum(scheduler.cpu_times()[:2])
        usage = measure([sys.executable, "-c", AS_IF_CROWDED, "run", job, "--scheduler", address])
        spent = sum(scheduler.cpu_times()[:2]) - before
        batches = len(list(out.glob(f"store/commits/{method}-*/*")))  # scores get merged
        stored = [f for f in out.glob("store/*/*/**/*") if f.is_file() and "preview" not in str(f)]
        sizes = [file.stat().st_size for file in stored]
    return Cost(batches, spent, usage.driver_seconds, sum(sizes))


def least_work(data: Path, method: str) -> float:
    """Processor seconds for an image. The store is left out, which errs against the driver."""

    def score_image(path: Path) -> None:
        mask = decode_mask((data / f"masks/{path.stem}.png").read_bytes())
        score(detect(decode_image(path.read_bytes()), method), mask)

    use_one_core()
    return seconds_each(score_image, sorted((data / "images").iterdir())[:IMAGES:20])


def main(data: Path) -> None:
    duts, (port,) = data / "DUTS-TR-2500", free_ports(1)
    address = f"tcp://127.0.0.1:{port}"
    quiet = {"stderr": subprocess.DEVNULL, "env": ONE_THREAD}
    on_loopback = ["--host=127.0.0.1", *NO_DASHBOARD]
    rows = []
    with (
        background(*DASK, "scheduler", f"--port={port}", *on_loopback, **quiet) as scheduler,
        background(*DASK, "worker", address, "--nworkers=2", "--nthreads=1", *on_loopback, **quiet),
    ):
        for method in ("neural", "ocltp"):
            run(duts, address, scheduler, method, limit=20)
            small = run(duts, address, scheduler, method, limit=IMAGES, batch_megabytes=SMALL_MB)
            few = run(duts, address, scheduler, method, limit=IMAGES, batch_megabytes=1024)
            extra = small.batches - few.batches
            rows.append(
                {
                    "method": method,
                    "scheduler, ms per batch": 1e3 * (small.scheduler - few.scheduler) / extra,
                    "driver, ms per batch": 1e3 * (small.driver - few.driver) / extra,
                    "worker, ms per image": 1e3 * least_work(duts, method),
                    "megabytes in flight per image": SMALL_MB * small.batches / IMAGES,
                    "stored kilobytes per image": few.stored / IMAGES / 1e3,
                }
            )
    print_table([""] * 3, ([name, *(row[name] for row in rows)] for name in rows[0]))
