"""Every command on few and many images, and on small and large ones. Each starts with no store."""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import NamedTuple

from benchmarks.collages import write_collages
from benchmarks.commands import SALIENCY, measure
from benchmarks.timing import print_table

FLOOR = [sys.executable, "-m", "benchmarks.floors"]
TINY, USUAL, HUGE = (64, 64), (300, 400), (4000, 6000)


class Case(NamedTuple):
    count: int
    shape: tuple[int, int]
    fits: bool = True
    compiles: bool = False  # each command starts with an empty numba cache


TABLES = {
    ("ocltp", "images of 64x64"): {
        "1": Case(1, TINY, fits=False),
        "50": Case(50, TINY),
        "1,000": Case(1000, TINY),
        "10,000": Case(10_000, TINY),
    },
    ("fused", "images of 400x300"): {
        "1": Case(1, USUAL, fits=False),
        "50, cold": Case(50, USUAL, compiles=True),
        "50": Case(50, USUAL),
        "1,000": Case(1000, USUAL, fits=False),  # which costs what it does on tiny images
        "10,000": Case(10_000, USUAL, fits=False),
    },
    ("fused", "large images"): {
        "50 of 1 MP": Case(50, (866, 1155)),
        "50 of 10 MP": Case(50, (2739, 3652)),
        "50 of 24 MP": Case(50, HUGE),
        "1 of 24 MP": Case(1, HUGE, fits=False),
    },
}


def commands(scratch: Path, method: str, case: Case) -> dict[str, list[object]]:
    data, out = scratch / "data", scratch / "run"
    images, masks, maps = data / "images", data / "masks", out / f"exports/maps/{method}/1"
    job = data, "-m", method, "--workers", 2, "--out", out
    ours = {
        "`plan`": ("plan", *job),
        "`run`": ("run", *job),
        "`run` again": ("run", *job),
        "`report`": ("report", out),
        "`export`": ("export", out),
        "`score`": ("score", maps, "--masks", masks),
        "`detect`": ("detect", *sorted(images.iterdir()), "-m", method, "--out", scratch / "maps"),
    }
    if case.fits:
        ours["`fit`"] = ("fit", data, "-m", "fused", "--epochs", 1, "--out", scratch / "fit")
    return {name: [*SALIENCY, *arguments] for name, arguments in ours.items()} | {
        "Pillow: decode images and masks": [*FLOOR, "-", images, masks],
        "Pillow: decode maps and masks": [*FLOOR, "-", maps, masks],
        "Pillow: decode and write maps": [*FLOOR, mkdtemp(dir=scratch), maps],
    }


def column(method: str, case: Case) -> dict[str, str]:
    with TemporaryDirectory() as scratch:
        write_collages(Path(scratch, "data"), case.count, case.shape)
        cells = {}
        for name, command in commands(Path(scratch), method, case).items():
            environment = {"NUMBA_CACHE_DIR": mkdtemp(dir=scratch)} if case.compiles else {}
            usage = measure(command, **environment)
            cells[name] = f"{usage.seconds:.1f} s, {usage.total_bytes / 1e9:.2f} GB"
        return cells


def main(data: Path) -> None:
    for (method, title), cases in TABLES.items():
        columns = [column(method, case) for case in cases.values()]
        rows = ([name, *(each.get(name, "") for each in columns)] for name in max(columns, key=len))
        print_table([f"`{method}`, {title}", *cases], rows)
