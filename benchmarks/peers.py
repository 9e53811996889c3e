"""`neural` and saved maps over 20,000 photographs, beside Daft and a bare pool.

The peers run the same ONNX file, with OpenCV around it. Daft is timed if it is installed.
python -m benchmarks.peers daft|pool NETWORK IMAGES OUT runs one peer.
"""

import sys
from functools import cache, partial
from importlib.util import find_spec
from itertools import cycle, islice
from multiprocessing import Pool
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np

IMAGES, WORKERS = 20_000, 2


@cache
def session_of(network: str) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_free_dimension_override_by_name("batch", 1)
    return onnxruntime.InferenceSession(network, options, providers=["CPUExecutionProvider"])


def save_with_opencv(network: str, out: str, path: str) -> str:
    (pixels,), image = session_of(network).get_inputs(), cv2.imread(path)
    small = cv2.cvtColor(cv2.resize(image, pixels.shape[1:3]), cv2.COLOR_BGR2RGB)
    saliency = session_of(network).run(None, {pixels.name: small[None]})[0][0, 0]
    levels = cv2.resize(saliency * 255 + 0.5, image.shape[1::-1]).astype(np.uint8)
    cv2.imwrite(f"{out}/{Path(path).stem}.png", levels)
    return path


def run_peer(peer: str, network: str, images: str, out: str) -> None:
    cv2.setNumThreads(0)
    paths = [str(path) for path in Path(images).iterdir()]
    Path(out).mkdir()

    if peer == "daft":
        import daft

        def save(path: str) -> str:
            return save_with_opencv(network, out, path)

        frame = daft.from_pydict({"path": paths}).into_batches(64)
        frame.select(daft.func(save)(daft.col("path"))).collect()
    else:
        with Pool(WORKERS) as pool:
            pool.map(partial(save_with_opencv, network, out), paths, chunksize=16)


def write_photographs(data: Path, folder: Path, start: int, stop: int) -> None:
    """A number after the end of each JPEG makes the files differ."""
    folder.mkdir(exist_ok=True)
    photographs = cycle(sorted((data / "DUTS-TE/DUTS-TE-Image").iterdir()))
    for number, path in islice(enumerate(photographs), start, stop):
        (folder / f"{number}.jpg").write_bytes(path.read_bytes() + b"%d" % number)


def main(data: Path, count: int = IMAGES) -> None:
    from benchmarks.commands import measure, saliency
    from benchmarks.timing import print_table
    from flows.clusters.tuning import ONE_THREAD
    from flows.orchestration import QUIET_ENVIRONMENT
    from saliency_tasks.methods.neural import shipped_file

    environment = {**ONE_THREAD, **QUIET_ENVIRONMENT, "ORT_DISABLE_TELEMETRY": "1"}
    with TemporaryDirectory() as scratch:
        write_photographs(data, images := Path(scratch, "images"), 0, count)
        job = "run", images, "--save-maps", "--workers", WORKERS, "--out", f"{scratch}/run"
        usages = {"`saliency run`": (first := saliency(*job))}
        for peer in [*["daft"] * bool(find_spec("daft")), "pool"]:
            arguments = peer, shipped_file("neural"), images, f"{scratch}/{peer}"
            usages[peer] = measure([sys.executable, "-m", __name__, *arguments], **environment)
        write_photographs(data, images, count, count + count // 100)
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
