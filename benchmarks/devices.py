"""How busy two cores keep a stand-in for a GPU, and the memory of a model at full size."""

import os
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.collages import write_collages
from benchmarks.commands import saliency, summary_of
from benchmarks.timing import print_table

STAND_IN = """
import os, time

class Net:
    def predict_batch(self, images):
        maps = [image[..., 0] for image in images]
        start, seconds = time.time(), 0.02 + 0.002 * len(images)
        time.sleep(seconds)
        with open(os.environ["CALLS"], "a") as calls:
            print(start, seconds, len(images), file=calls)
        return maps
"""
WHOLE = "def predict(image):\n    return image.max(axis=2)\n"


def stand_in(data: Path, scratch: Path) -> None:
    """From its first batch to its last. A program in nvidia-smi's place announces it."""
    (scratch / "stand_in.py").write_text(STAND_IN)
    (program := scratch / "nvidia-smi").write_text("#!/bin/sh\necho GPU-0")
    program.chmod(0o755)
    environment = {"PATH": f"{scratch}:{os.environ['PATH']}", "CALLS": f"{scratch}/calls.log"}
    job = data / "ECSSD", "-m", f"{scratch}/stand_in.py:Net", "--out", scratch / "run"
    usage = saliency("run", *job, **environment)
    calls = np.loadtxt(environment["CALLS"])
    starts, seconds, images = calls[np.argmax(calls[:, 2] > 1) :].T  # the probes come singly
    busy = seconds.sum() / (starts[-1] + seconds[-1] - starts[0])
    row = int(images.sum()), images.mean(), seconds.sum(), f"{busy:.0%}", usage.seconds
    print_table(["images", "in a call", "busy, s", "busy", "whole run, s"], [row])


def full_size(scratch: Path) -> None:
    (scratch / "whole.py").write_text(WHOLE)
    write_collages(scratch / "large", 50, (4000, 6000))
    rows = []
    for name, options in {
        "50 images": (),
        "4, 20 lights": ("--limit=4", "--light=0.1:2:0.1"),
    }.items():
        job = scratch / "large", "-m", scratch / "whole.py", "--out", (out := scratch / name)
        usage = saliency("run", *job, *options)
        scored = sum(row["n"] for row in summary_of(out)["scores"])
        rows.append((name, scored, usage.seconds, usage.total_bytes / 1e9))
    print_table(["24 megapixels", "scores", "seconds", "GB in all processes"], rows)


def main(data: Path) -> None:
    with TemporaryDirectory() as scratch:
        stand_in(data, Path(scratch))
        full_size(Path(scratch))
