"""From 20,000 to 200,000 small images: time, the driver's memory, and requests to S3.

It needs SeaweedFS's `weed` on PATH. The images are made in DATA/small-images, and stay there.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import saliency, summary_of
from benchmarks.timing import print_table
from storage.folder import Folder
from storage.overlap import overlapped
from tests import servers
from tests.jobs import write_dataset

SMALL, LARGE, ON_S3 = 20_000, 200_000, 5_000
OPTIONS = "-m", "ocltp", "--workers", 2


def small_images(folder: Path, count: int) -> Path:
    """Distinct 64x64 images with masks."""
    if not (folder / f"masks/{count - 1:04d}.png").exists():
        parts = [range(first, first + 1000) for first in range(0, count, 1000)]
        with ProcessPoolExecutor() as pool:
            list(pool.map(partial(write_dataset, folder, shape=(64, 64)), parts))
    return folder


def upload(folder: Path, url: str) -> None:
    here, there = Folder(folder), Folder(url)
    list(overlapped(there, lambda file: there.write(file.name, here.read(file.name)), here.list()))


def on_disk(sets: dict[int, Path], scratch: Path) -> None:
    rows, peaks = [], []
    for count in (SMALL, LARGE):
        job = "run", sets[count], *OPTIONS, "--out", scratch / str(count)
        first, again = saliency(*job), saliency(*job)
        summary = summary_of(scratch / str(count))
        peaks.append(first.driver_bytes)
        rows.append(
            {
                "images": f"{count:,}",
                "first run, s": f"{first.seconds:.1f}",
                "ms per image": 1e3 * first.seconds / count,
                "driver's processor ms per image": 1e3 * first.driver_seconds / count,
                "driver's peak MB": round(first.driver_bytes / 1e6),
                "unchanged rerun, s": f"{again.seconds:.1f} ({again.seconds / first.seconds:.1%})",
                "files that it read": summary["files_identified"] + len(summary["computed"]),
            }
        )
    print_table(list(rows[0]), (row.values() for row in rows))
    print(f"The driver grows by {(peaks[1] - peaks[0]) / (LARGE - SMALL):.0f} bytes per image.\n")


def on_s3(sets: dict[int, Path], scratch: Path) -> None:
    root = f"s3://{servers.BUCKET}"
    with servers.seaweedfs(scratch) as endpoint, servers.Proxy(endpoint) as proxy:
        os.environ.update(servers.s3_environment(endpoint))

        def requests(name: str, images: object, out: str) -> list[object]:
            proxy.requests.clear()
            saliency("run", images, *OPTIONS, "--out", out, AWS_ENDPOINT_URL=proxy.url)
            paths = [path for _, path in proxy.requests]
            reads = sum("/data/" in path.partition("?")[0] for path in paths)
            listings = sum("prefix=data" in path for path in paths)
            return [name, listings, reads, len(paths) - listings - reads]

        upload(sets[ON_S3], f"{root}/data")
        upload(scratch / f"{LARGE}/store", f"{root}/large/store")
        rows = [
            requests(f"{ON_S3:,} images on S3, first run", f"{root}/data", f"{root}/small"),
            requests("the same again", f"{root}/data", f"{root}/small"),
            requests(f"{LARGE:,} images on disk, unchanged", sets[LARGE], f"{root}/large"),
        ]
    print_table(["requests", "to list", "to read images and masks", "store and output"], rows)


def main(data: Path) -> None:
    sets = {n: small_images(data / f"small-images/{n}", n) for n in (ON_S3, SMALL, LARGE)}
    with TemporaryDirectory() as scratch:
        on_disk(sets, Path(scratch))
        on_s3(sets, Path(scratch))
