"""Every command on few and many images, and on small and large ones. Each starts with no store."""

import shutil
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.commands import saliency
from benchmarks.timing import print_table
from saliency_tasks.scenes import scenes
from storage.decoding import encode_jpeg, encode_png
from storage.folder import Folder

COUNTS = {"1": 1, "50": 50, "1,000": 1000, "10,000": 10_000}
SMALL = (64, 64)
SHAPES = {"0.12 MP": (300, 400), "1 MP": (866, 1155), "10 MP": (2739, 3652), "24 MP": (4000, 6000)}
PHOTOS = 50
MOST_FITTED = 1000  # more would take most of the time of this benchmark


def write_part(folder: Path, shape: tuple[int, int], numbers: range) -> None:
    """Collages with grain, so that no two are equal and they decode as slowly as photographs."""
    bases = list(scenes(seed=numbers.start))
    for number in numbers:
        _, image, mask = bases[number % len(bases)]
        grain = np.random.default_rng(number).integers(0, 12, (*shape, 1), dtype=np.uint8)
        image = cv2.add(cv2.resize(image, shape[::-1]), grain.repeat(3, axis=2))
        mask = cv2.resize(mask * np.uint8(255), shape[::-1])
        Folder(folder).write(f"images/{number:05d}.jpg", encode_jpeg(image, 90))
        Folder(folder).write(f"masks/{number:05d}.png", encode_png(mask))


def commands(scratch: Path, method: str, count: int, shape: tuple[int, int]) -> dict[str, str]:
    data, out = scratch / "data", scratch / "run"
    parts = [range(0, count // 2), range(count // 2, count)]
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(partial(write_part, data, shape), parts))
    files = sorted((data / "images").iterdir())
    job = data, "-m", method, "--workers", 2, "--out", out
    steps = {
        "plan": ("plan", *job),
        "run": ("run", *job),
        "run again": ("run", *job),
        "report": ("report", out),
        "export": ("export", out),
        "score": ("score", out / f"exports/maps/{method}/1", "--masks", data / "masks"),
        "detect": ("detect", *files, "-m", method, "--out", scratch / "maps"),
    }
    if 4 <= count <= MOST_FITTED:
        steps["fit"] = ("fit", data, "--epochs", 1, "--workers", 2, "--out", scratch / "fit")
    usages = {name: saliency(*arguments) for name, arguments in steps.items()}
    shutil.rmtree(scratch)
    return {name: f"{u.seconds:.1f} s, {u.total_bytes / 1e9:.2f} GB" for name, u in usages.items()}


def table(title: str, method: str, cases: dict[str, tuple[int, tuple[int, int]]]) -> None:
    with TemporaryDirectory() as scratch:
        columns = [commands(Path(scratch, "case"), method, *case) for case in cases.values()]
    rows = ([f"`{name}`", *(column.get(name, "") for column in columns)] for name in columns[1])
    print_table([title, *cases], rows)


def main(data: Path) -> None:
    table(
        "`ocltp`, images of 64x64",
        "ocltp",
        {name: (count, SMALL) for name, count in COUNTS.items()},
    )
    table(
        f"`fused`, {PHOTOS} images of",
        "fused",
        {name: (PHOTOS, shape) for name, shape in SHAPES.items()},
    )
