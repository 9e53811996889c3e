"""Data sets and ways to run jobs, for the tests of the flows."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np

from flows.commands.job_run import JobRun
from flows.engine.workers import Threads
from flows.settings import make_job
from storage.decoding import encode_png
from storage.folder import Folder

SALIENCY = [sys.executable, "-m", "flows"]


def picture(number, shape=(48, 64)):
    """A coloured ellipse on noise, different for every number, and its mask."""
    random = np.random.default_rng(number)
    image = random.integers(60, 120, (*shape, 3), dtype=np.uint8)
    centre = [int(side * random.uniform(0.35, 0.65)) for side in shape[::-1]]
    axes = [int(side * random.uniform(0.15, 0.3)) for side in shape[::-1]]
    mask = cv2.ellipse(np.zeros(shape, np.uint8), centre, axes, 0, 0, 360, 255, -1)
    image[mask > 0] += random.integers(0, 135, 3, dtype=np.uint8)
    return image, mask


def write_dataset(location, numbers, *, masks=True, shape=(48, 64)):
    """`images/NNNN.png` and `masks/NNNN.png` in a folder or at a URL. Returns the location."""
    folder = Folder(location)
    for number in range(numbers) if isinstance(numbers, int) else numbers:
        image, mask = picture(number, shape)
        folder.write(f"images/{number:04d}.png", encode_png(image))
        if masks:
            folder.write(f"masks/{number:04d}.png", encode_png(mask))
    return location


def run_directly(images, *, workers=None, threads=2, report=False, **settings):
    """A job's steps without Prefect and, unless `workers` are given, without a cluster."""
    with JobRun(make_job(images, **settings), workers=workers or Threads(threads)) as job_run:
        job_run.warm_up()
        result = job_run.run(with_report=report)
    return type(result)(result.job, result.details)


def saliency(*arguments, status=0, env=None, cwd=None, timeout=300):
    """Run the command in a process of its own, and check its exit status."""
    done = subprocess.run(
        [*SALIENCY, *map(str, arguments)],
        env={**os.environ, **(env or {})},
        cwd=cwd,
        capture_output=True,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done


def summary_of(out):
    return json.loads(Folder(out).read("summary.json"))
