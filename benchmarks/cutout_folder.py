"""Folder in, cut-outs out, beside rembg's folder mode with U2-Net. Start-up is included.

python -m benchmarks.cutout_folder DATA U2NET.onnx REMBG [COUNT]

REMBG is that program, from an environment of its own. It is given the file, and so downloads
nothing. Random weights will do, if batch normalisation has seen a picture: otherwise the values
fade to denormal numbers, and the network takes twice as long.
"""

import json
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import measure, saliency
from benchmarks.peers import write_photographs
from benchmarks.timing import print_table, sample, seconds_each, use_one_core
from saliency_tasks import detect


def networks(data: Path, u2net: Path) -> None:
    """`detect` on one core."""
    use_one_core()
    images = sample(data / "ECSSD/images", 10)
    methods = {
        "neural": "neural",
        "neural-large": "neural-large",
        "U2-Net": f"{u2net}:preset=u2net",
    }
    times = {n: seconds_each(partial(detect, method=m), images) for n, m in methods.items()}
    print_table(["", "ms"], ([name, round(1000 * each)] for name, each in times.items()))


def main(data: Path, network: Path, rembg: str, count: int = 1000) -> None:
    with TemporaryDirectory() as scratch:
        write_photographs(data, images := Path(scratch, "images"), 0, count)
        run, detected, theirs = (Path(scratch, name) for name in ("run", "detect", "rembg"))
        extras, home = json.dumps({"model_path": str(network)}), {"U2NET_HOME": str(network.parent)}
        (few := Path(scratch, "few")).mkdir()
        theirs_on = [rembg, "p", "-m", "u2net_custom", "-x", extras]
        measure([*theirs_on, few, few], **home)  # each side has compiled its kernels before
        saliency("detect", images / "0.jpg", "-wcutouts", "--out", few)
        usages = {
            "`saliency run --export cutouts`": (
                saliency("run", images, "--export=cutouts", "--out", run),
                run,
            ),
            "`saliency detect -w cutouts`": (
                saliency("detect", *images.iterdir(), "-wcutouts", "--out", detected),
                detected,
            ),
            "`rembg p`": (peer := measure([*theirs_on, images, theirs], **home), theirs),
        }
        rows = [
            (name, len([*out.rglob("*.png")]), u.seconds, u.total_seconds, peer.seconds / u.seconds)
            for name, (u, out) in usages.items()
        ]
    print_table(["", "cut-outs", "seconds", "processor seconds", "times as fast as rembg"], rows)
    networks(data, network)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), sys.argv[3], *map(int, sys.argv[4:]))
