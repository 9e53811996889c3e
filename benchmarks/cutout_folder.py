"""Folder in, cut-outs out, beside rembg's folder mode with U2-Net. Start-up is included.

python -m benchmarks.cutout_folder DATA U2NET.onnx REMBG [COUNT], where REMBG is that program, from an
environment of its own. It is given the file, and so downloads nothing.
"""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import measure, saliency
from benchmarks.peers import write_photographs
from benchmarks.timing import print_table


def main(data: Path, network: Path, rembg: str, count: int = 1000) -> None:
    with TemporaryDirectory() as scratch:
        write_photographs(data, images := Path(scratch, "images"), 0, count)
        run, detect, theirs = (Path(scratch, name) for name in ("run", "detect", "rembg"))
        extras = json.dumps({"model_path": str(network)})
        usages = {
            "`saliency run --export cutouts`": (
                saliency("run", images, "--export=cutouts", "--out", run),
                run,
            ),
            "`saliency detect -w cutouts`": (
                saliency("detect", *images.iterdir(), "-wcutouts", "--out", detect),
                detect,
            ),
            "`rembg p`": (
                peer := measure(
                    [rembg, "p", "-m", "u2net_custom", "-x", extras, images, theirs],
                    U2NET_HOME=str(network.parent),
                ),
                theirs,
            ),
        }
        rows = [
            (name, len([*out.rglob("*.png")]), u.seconds, u.total_seconds, peer.seconds / u.seconds)
            for name, (u, out) in usages.items()
        ]
    print_table(["", "cut-outs", "seconds", "processor seconds", "times as fast as rembg"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]).absolute(), sys.argv[3], *map(int, sys.argv[4:]))
