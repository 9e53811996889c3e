"""Every kind of light on one core, beside scikit-image and beside one pass over the pixels."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np
from skimage.exposure import adjust_gamma

from benchmarks.reference_lighting import reference_gain
from benchmarks.three_sizes import COLUMNS, at_three_sizes, milliseconds
from benchmarks.timing import print_table, use_one_core
from saliency_tasks import relight
from saliency_tasks.lighting import KINDS

PEERS = {
    "gain": ("scikit-image's Lab", reference_gain),
    "gamma": ("scikit-image's `adjust_gamma`", adjust_gamma),
}


def main(data: Path) -> None:
    use_one_core()
    photos = at_three_sizes(data / "ECSSD" / "images")
    work = {
        "Copying the pixels": np.copy,
        "OpenCV's table look-up": lambda image: cv2.LUT(image, np.arange(256, dtype=np.uint8)),
    }
    for name, kind in KINDS.items():
        level = 0.6 * kind.neutral
        work[f"`{name}`"] = partial(relight, level=level, kind=name)
        if name in PEERS:
            label, peer = PEERS[name]
            work[label] = lambda image, peer=peer, level=level: peer(image, level)
    print_table(
        ["", *COLUMNS], ([name, *milliseconds(each, photos)] for name, each in work.items())
    )
