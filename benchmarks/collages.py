"""Data sets of any count and size, which nothing was tuned to."""

from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from saliency_tasks.pictures.scenes import scenes
from storage.decoding import encode_jpeg, encode_png
from storage.folder import Folder


def write_collages(folder: Path, count: int, shape: tuple[int, int]) -> None:
    """With grain, so that no two are equal and they decode as slowly as photographs."""
    halves = [range(0, count // 2), range(count // 2, count)]
    with ProcessPoolExecutor(2) as pool:
        list(pool.map(partial(_write_some, Folder(folder), shape), halves))


def _write_some(folder: Folder, shape: tuple[int, int], numbers: range) -> None:
    bases = list(scenes(seed=numbers.start))
    for number in numbers:
        _, image, mask = bases[number % len(bases)]
        grain = np.random.default_rng(number).integers(0, 12, (*shape, 1), dtype=np.uint8)
        image = cv2.add(cv2.resize(image, shape[::-1]), grain.repeat(3, axis=2))
        mask = cv2.resize(mask * np.uint8(255), shape[::-1])
        folder.write(f"images/{number:05d}.jpg", encode_jpeg(image, 90))
        folder.write(f"masks/{number:05d}.png", encode_png(mask))
