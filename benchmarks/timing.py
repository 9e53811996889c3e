"""What the benchmarks share: sample images, a clock and the unit of time."""

import time
from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image
from skimage.segmentation import slic
from threadpoolctl import threadpool_limits


def use_one_core() -> None:
    cv2.setNumThreads(0)
    threadpool_limits(1)


def sample(folder: Path, count: int, mode: str = "RGB") -> list[np.ndarray]:
    """`count` evenly spaced pictures of a folder, in name order."""
    paths = sorted(folder.iterdir())
    chosen = paths[:: max(1, len(paths) // count)][:count]
    return [np.array(Image.open(path).convert(mode)) for path in chosen]


def seconds_each(function: Callable[[Any], Any], items: Sequence[Any], repeats: int = 3) -> float:
    """Processor time per item in the best of `repeats` passes, after one call to compile."""
    function(items[0])
    passes = []
    for _ in range(repeats):
        start = time.process_time()
        for item in items:
            function(item)
        passes.append(time.process_time() - start)
    return min(passes) / len(items)


def reference_slico(image: np.ndarray) -> np.ndarray:
    """One scikit-image SLICO call: the unit in which methods are timed."""
    return slic(image, n_segments=100, slic_zero=True, start_label=0)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print Markdown, as the docs hold it."""
    for row in chain([header, ["---"] * len(header)], rows):
        cells = (f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
