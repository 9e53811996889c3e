"""The least that a command could do: `python -m benchmarks.floors OUT FOLDER...`.

Two processes decode every picture in the folders with Pillow. Unless OUT is "-", they also write
each there as a grey PNG.
"""

import sys
from functools import partial
from multiprocessing import get_context
from pathlib import Path

from PIL import Image


def convert(out: str, path: Path) -> None:
    with Image.open(path) as picture:
        picture.load()
        if out != "-":
            picture.convert("L").save(f"{out}/{path.stem}.png", compress_level=1)


if __name__ == "__main__":
    out, *folders = sys.argv[1:]
    with get_context("fork").Pool(2) as pool:
        pool.map(partial(convert, out), [p for folder in folders for p in Path(folder).iterdir()])
