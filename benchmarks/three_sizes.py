"""One piece of work on tiny, usual and huge pictures, for the benchmarks of single functions."""

import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from benchmarks.timing import sample, seconds_each

SIZES = {"64x64": (64, 64), "400x300": (400, 300), "24 MP": (6000, 4000)}
COLUMNS = [f"ms at {name}" for name in SIZES]
_PICTURES = 10


def at_three_sizes(folder: Path, mode: str = "RGB") -> list[list[np.ndarray]]:
    """A sample of a folder's pictures at each of `SIZES`. Only the first is made huge."""
    pictures = sample(folder, _PICTURES, mode)
    chosen = pictures, pictures, pictures[:1]
    return [
        [cv2.resize(picture, size) for picture in each]
        for each, size in zip(chosen, SIZES.values(), strict=True)
    ]


def milliseconds(function: Callable[[Any], Any], samples: Sequence[Sequence[Any]]) -> list[float]:
    """Processor time per item at each size. A call that takes over a second is not repeated."""
    tiny, usual, huge = samples
    seconds = [seconds_each(function, tiny, 7), seconds_each(function, usual, 5)]
    start = time.process_time()
    function(huge[0])
    once = time.process_time() - start
    seconds.append(once if once > 1 else seconds_each(function, huge, 2))
    # Whole numbers from a tenth of a second, which a table would show as powers of ten.
    return [round(1000 * each) if each >= 0.1 else 1000 * each for each in seconds]
