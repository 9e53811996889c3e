"""Shards on S3 against a local folder: time, requests, memory, and a rerun with one more shard.

python -m benchmarks.shards DATA [CASE...] runs some of `CASES`. It needs SeaweedFS, and keeps
200,000 tiny images in DATA/tiny-images and their shards in DATA/tiny-shards.
"""

import os
import sys
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import saliency, summary_of
from benchmarks.scale import OPTIONS, tiny_images
from benchmarks.timing import print_table
from storage.folder import Folder
from tests import servers
from tests.packing import parquet, tarred

COUNT = 200_000
# The format, the number of images, and how many of them a shard holds.
CASES = {
    "folder": ("", COUNT, 0),
    "tar": ("tar", COUNT, 10_000),
    "many": ("tar", COUNT // 2, 1000),
    "one": ("tar", COUNT // 2, COUNT // 2),
    "parquet": ("parquet", COUNT // 2, 10_000),
    "photos": ("tar", 1000, 1000),
}


def files_of(data: Path, case: str) -> Iterator[bytes]:
    folder = data / "ECSSD/images" if case == "photos" else tiny_images(data, COUNT, COUNT)
    return (
        path.read_bytes() for path in sorted(folder.rglob("*.jpg" if case == "photos" else "*.png"))
    )


def packed(kind: str, files: list[bytes]) -> bytes:
    if kind == "parquet":
        return parquet({"image": files}, row_group_size=100)
    return tarred({f"{number:09d}.jpg": file for number, file in enumerate(files)})


def shards_of(data: Path, case: str) -> list[Path]:
    kind, count, each = CASES[case]
    paths = [data / f"tiny-shards/{case}/{n:05d}.{kind}" for n in range(count // each)]
    if not paths[-1].exists():
        files = files_of(data, case)
        for path in paths:
            Folder(path.parent).write(path.name, packed(kind, list(islice(files, each))))
    return paths


def measured(
    data: Path, case: str, bucket: Folder, proxy: servers.Proxy, out: Path
) -> list[object]:
    kind, count, _ = CASES[case]
    for path in (shards := shards_of(data, case) if kind else []):
        bucket.write(path.name, path.read_bytes())
    images = bucket.url if kind else tiny_images(data, COUNT, COUNT)
    job = "run", images, *OPTIONS, "--out", out
    first = saliency(*job, AWS_ENDPOINT_URL=proxy.url)
    assert (summary_of(out)["images"], summary_of(out)["failed"]) == (count, 0)
    requests, others = len(proxy.requests), "-"
    if case in ("tar", "parquet"):
        bucket.write(
            added := f"added.{kind}", packed(kind, list(islice(files_of(data, "photos"), 100)))
        )
        proxy.requests.clear()
        saliency(*job, AWS_ENDPOINT_URL=proxy.url)
        assert summary_of(out)["files_identified"] == 100
        asked = [path for _, path in proxy.requests if path.endswith(kind)]
        others = f"{sum(not path.endswith(added) for path in asked)} of {len(asked)}"
    megabytes = (round(each / 1e6) for each in (first.driver_bytes, first.worker_bytes))
    return [
        case,
        count,
        len(shards),
        first.seconds,
        first.total_seconds,
        requests,
        *megabytes,
        others,
    ]


def main(data: Path, *cases: str) -> None:
    rows = []
    with TemporaryDirectory() as scratch, servers.seaweedfs(Path(scratch)) as endpoint:
        os.environ.update(servers.s3_environment(endpoint))
        for case in cases or CASES:
            with servers.Proxy(endpoint) as proxy:
                bucket = Folder(f"s3://{servers.BUCKET}/{case}")
                rows.append(measured(data, case, bucket, proxy, Path(scratch, f"out-{case}")))
    header = [
        "Case",
        "Images",
        "Shards",
        "s",
        "Processor s",
        "Requests",
        "Driver, MB",
        "Worker, MB",
    ]
    print_table([*header, "Rerun's requests for old shards"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *sys.argv[2:])
