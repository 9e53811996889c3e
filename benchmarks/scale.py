"""From 20,000 to 200,000 small images, and the costs behind the capacity model.

With SALIENCY_SCALE_S3=IMAGES and SeaweedFS on PATH, it counts requests on S3 instead.
"""

import os
import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import saliency, summary_of
from benchmarks.timing import print_table
from tests import servers
from tests.jobs import write_dataset

SMALL, LARGE = 20_000, 200_000
SHAPE = (64, 64)


def make_images(location: str, start: int, stop: int) -> None:
    parts = [range(first, min(first + 2000, stop)) for first in range(start, stop, 2000)]
    with ProcessPoolExecutor() as pool:
        list(pool.map(partial(write_dataset, location, shape=SHAPE), parts))


def on_disk(scratch: Path) -> None:
    images, rows, first_runs = str(scratch / "data"), [], []
    for made, count in ((0, SMALL), (SMALL, LARGE)):
        make_images(images, made, count)
        out = scratch / f"out-{count}"
        job = "run", images, "-m", "ocltp", "--workers", 2, "--out", out
        first = saliency(*job)
        again = saliency(*job)
        summary = summary_of(out)
        first_runs.append(first)
        rows.append(
            (
                f"{count:,}",
                f"{first.seconds:.1f}",
                1e3 * first.seconds / count,
                round(first.driver_bytes / 1e6),
                f"{again.seconds:.1f} ({again.seconds / first.seconds:.1%})",
                round(again.driver_bytes / 1e6),
                summary["files_identified"] + sum(summary["computed"].values()),
            )
        )
        shutil.rmtree(out)
    header = ["images", "s", "ms/image", "driver MB", "rerun s", "its MB", "it read or computed"]
    print_table(header, rows)
    growth = (first_runs[1].driver_bytes - first_runs[0].driver_bytes) / (LARGE - SMALL)
    print(f"The driver grows by {growth:.0f} bytes per image.\n")


def on_s3(scratch: Path, count: int) -> None:
    with servers.seaweedfs(scratch) as endpoint, servers.Proxy(endpoint) as proxy:
        os.environ.update(servers.s3_environment(endpoint))
        root = f"s3://{servers.BUCKET}"
        make_images(f"{root}/data", 0, count)
        job = "run", f"{root}/data", "-m", "ocltp", "--workers", 2, "--out", f"{root}/out"
        rows = []
        for name in ("first run", "unchanged rerun"):
            proxy.requests.clear()
            seconds = saliency(*job, AWS_ENDPOINT_URL=proxy.url).seconds
            reads = sum("/data/" in path.partition("?")[0] for _, path in proxy.requests)
            rows.append((name, round(seconds), len(proxy.requests), reads))
    print_table([f"{count:,} images on S3", "s", "requests", "of them for images or masks"], rows)


def main(data: Path) -> None:
    with TemporaryDirectory() as scratch:
        if count := os.environ.get("SALIENCY_SCALE_S3"):
            on_s3(Path(scratch), int(count))
        else:
            on_disk(Path(scratch))
