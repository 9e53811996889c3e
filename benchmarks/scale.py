"""From 200,000 to 2,000,000 tiny images: memory, the driver's time, and reruns.

The images are made in DATA/tiny-images, which takes 8 GB, and stay there.
python -m benchmarks.scale DATA SMALL LARGE takes other multiples of 2,000, and needs another DATA.
"""

import shutil
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.commands import saliency, summary_of
from benchmarks.timing import print_table

PER_FOLDER, SHAPE = 2000, (16, 16, 3)
OPTIONS = "-m", "ft", "--workers", 2


def write_images(folder: Path, seed: int, count: int = PER_FOLDER) -> None:
    if not (folder / f"{seed}-{count - 1}.png").exists():
        folder.mkdir(parents=True, exist_ok=True)
        images = np.random.default_rng(seed).integers(0, 256, (count, *SHAPE), np.uint8)
        for number, image in enumerate(images):
            (folder / f"{seed}-{number}.png").write_bytes(cv2.imencode(".png", image)[1].tobytes())


def tiny_images(data: Path, count: int, small: int) -> Path:
    """The small set is a subfolder of the large one."""
    for seed in range(count // PER_FOLDER):
        write_images(data / f"tiny-images/{seed * PER_FOLDER // small}/{seed}", seed)
    return data / ("tiny-images/0" if count == small else "tiny-images")


def measured(images: Path, count: int) -> dict[str, float]:
    with TemporaryDirectory() as out:
        first = saliency(*(job := ("run", images, *OPTIONS, "--out", out)))
        try:
            write_images(images / "new", seed=count, count=count // 100)
            again = saliency(*job)
        finally:
            shutil.rmtree(images / "new")
        assert summary_of(Path(out))["files_identified"] == count // 100
    return {
        "First run, s": first.seconds,
        "Its processor time, s": first.total_seconds,
        "Driver's processor time, s": first.driver_seconds,
        "Driver's peak, MB": first.driver_bytes / 1e6,
        "Largest peak of a worker, MB": first.worker_bytes / 1e6,
        "Rerun with 1% new, s": again.seconds,
        "The rerun's processor time, s": again.total_seconds,
    }


def main(data: Path, few: int = 200_000, many: int = 2_000_000) -> None:
    small, large = (measured(tiny_images(data, count, few), count) for count in (few, many))
    growth = {name: (large[name] - small[name]) * 1e6 / (many - few) for name in small}
    rows = [(name, f"{small[name]:.1f}", f"{large[name]:.1f}", growth[name]) for name in small]
    print_table(["", f"{few:,}", f"{many:,}", "Per added image, in µs or bytes"], rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), *map(int, sys.argv[2:]))
