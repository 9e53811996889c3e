"""`neural` and saved maps over 20,000 photographs, beside a bare pool and Daft.

All three call the same decoder, network and encoder. Daft is timed if it is installed.
python -m benchmarks.peers pool|daft IMAGES OUT runs one peer.
"""

import sys
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle, islice
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory

from flows.graph.working_image import working_image
from saliency_tasks.detection import IMAGE, full_size_map
from saliency_tasks.registry import build_method
from storage.decoding import encode_png, picture_size

IMAGES, WORKERS = 20_000, 2
network = cache(partial(build_method, "neural", IMAGE))


def save_map(out: str, path: str) -> str:
    size = picture_size(data := Path(path).read_bytes())
    saliency = full_size_map(working_image(data, size), network(), size)
    Path(out, f"{Path(path).stem}.png").write_bytes(encode_png(saliency))
    return path


def run_peer(peer: str, images: str, out: str) -> None:
    paths = [str(path) for path in Path(images).iterdir()]
    Path(out).mkdir()
    if peer == "pool":
        with Pool(WORKERS) as pool:
            pool.map(partial(save_map, out), paths, chunksize=16)
        return
    import daft

    def save(path: str) -> str:
        return save_map(out, path)

    frame = daft.from_pydict({"path": paths}).into_batches(64)
    frame.select(daft.func(save)(daft.col("path"))).collect()


def write_photographs(data: Path, folder: Path, start: int, stop: int) -> None:
    """A number after the end of each JPEG makes the files differ."""
    folder.mkdir(exist_ok=True)
    photographs = cycle(sorted((data / "DUTS-TE/DUTS-TE-Image").iterdir()))
    for number, path in islice(enumerate(photographs), start, stop):
        (folder / f"{number}.jpg").write_bytes(path.read_bytes() + b"%d" % number)


def main(data: Path) -> None:
    from benchmarks.commands import measure, saliency
    from benchmarks.timing import print_table
    from flows.clusters.tuning import ONE_THREAD
    from flows.orchestration import QUIET_ENVIRONMENT

    with TemporaryDirectory() as scratch:
        write_photographs(data, images := Path(scratch, "images"), 0, IMAGES)
        job = "run", images, "--save-maps", "--workers", WORKERS, "--out", f"{scratch}/run"
        usages = {"`saliency run`": (first := saliency(*job))}
        for peer in ("pool", "daft") if find_spec("daft") else ("pool",):
            command = [sys.executable, "-m", __name__, peer, images, f"{scratch}/{peer}"]
            usages[peer] = measure(command, **ONE_THREAD, **QUIET_ENVIRONMENT)
        write_photographs(data, images, IMAGES, IMAGES + IMAGES // 100)
        usages["`saliency run` with 1% new"] = again = saliency(*job)
    print_table(
        ["", "seconds", "processor seconds", "times the first run", "times the rerun"],
        [
            (name, u.seconds, u.total_seconds, u.seconds / first.seconds, u.seconds / again.seconds)
            for name, u in usages.items()
        ],
    )


if __name__ == "__main__":
    run_peer(*sys.argv[1:])
