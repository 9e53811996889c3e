"""Folder in, cut-outs out, beside rembg's folder mode with U2-Net. Start-up is included.

python -m benchmarks.cutout_folder DATA U2NET.onnx REMBG [COUNT]

REMBG is that program, from an environment of its own. It is given the file, and so downloads
nothing. Random weights will do, if batch normalisation has seen a picture: otherwise the values
fade to denormal numbers, and the network takes twice as long.
"""

import json
import sys
from collections import defaultdict
from functools import partial
from pathlib import Path
from statistics import mean
from tempfile import TemporaryDirectory, mkdtemp

from benchmarks.commands import SALIENCY, measure
from benchmarks.peers import write_photographs
from benchmarks.timing import print_table, sample, seconds_each, use_one_core
from saliency_tasks import detect

REMBG = "`rembg p`"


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
    """A shared host's speed drifts over rembg's minutes, so ours run twice before and after it."""
    with TemporaryDirectory() as scratch:
        write_photographs(data, images := Path(scratch, "images"), 0, count)
        new = partial(mkdtemp, dir=scratch)
        theirs = [rembg, "p", "-m", "u2net_custom", "-x", json.dumps({"model_path": str(network)})]
        commands = {
            "`saliency run`": [*SALIENCY, "run", images, "--export=cutouts", "--out"],
            "`saliency detect`": [*SALIENCY, "detect", images, "-wcutouts", "--out"],
            REMBG: [*theirs, images],
        }
        home = {"U2NET_HOME": str(network.parent)}
        measure([*theirs, new(), new()], **home)  # so that each side has compiled its kernels
        measure([*SALIENCY, "detect", images / "0.jpg", "-wcutouts", "--out", new()])
        ours, seconds, files = [n for n in commands if n != REMBG] * 2, defaultdict(list), {}
        for name in [*ours, REMBG, *ours]:
            seconds[name].append(measure([*commands[name], out := new()], **home).seconds)
            files[name] = len(list(Path(out).rglob("*.png")))
    rows = [
        (name, files[name], mean(each), min(each), max(each), seconds[REMBG][0] / mean(each))
        for name, each in seconds.items()
    ]
    print_table(["", "cut-outs", "mean seconds", "least", "most", "times as fast"], rows)
    networks(data, network)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), sys.argv[3], *map(int, sys.argv[4:]))
