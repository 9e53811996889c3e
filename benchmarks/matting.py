"""Cut-outs against the true alpha of Rhemann et al. (2009), beside PyMatting as rembg calls it.

Needs pymatting, and DATA/matting/{input,gt}_training_lowres.
"""

import time
from pathlib import Path

import cv2
import numpy as np
from scipy.ndimage import binary_erosion

from benchmarks.timing import print_table, sample, use_one_core
from saliency_tasks import cut_out
from saliency_tasks.arrays import resize

SHRINKING = 6


def coarse_map(alpha: np.ndarray, blur: float = 0) -> np.ndarray:
    size = [side // SHRINKING for side in alpha.shape[::-1]]
    small = np.uint8(255) * (cv2.resize(alpha, size, interpolation=cv2.INTER_AREA) > 127)
    return cv2.GaussianBlur(small, (0, 0), blur) if blur else small


def by_pymatting(image: np.ndarray, saliency: np.ndarray) -> np.ndarray:
    """With rembg's default trimap: thresholds of 240 and 10, each eroded by 10 pixels."""
    from pymatting import estimate_alpha_cf, estimate_foreground_ml

    enlarged, square = resize(saliency, image.shape), np.ones((10, 10))
    trimap, colours = np.full(enlarged.shape, 0.5), image / 255
    trimap[binary_erosion(enlarged > 240, square)] = 1
    trimap[binary_erosion(enlarged < 10, square, border_value=1)] = 0
    alpha = estimate_alpha_cf(colours, trimap)
    return np.uint8(
        255 * np.dstack([estimate_foreground_ml(colours, alpha), alpha]).clip(0, 1) + 0.5
    )


WAYS = {
    "The map, enlarged": lambda image, saliency: np.dstack([image, resize(saliency, image.shape)]),
    "PyMatting": by_pymatting,
    "`cut_out`": lambda image, saliency: cut_out(image, saliency=saliency),
}


def main(data: Path) -> None:
    use_one_core()
    images = sample(data / "matting/input_training_lowres", 27)
    alphas = sample(data / "matting/gt_training_lowres", 27, "L")
    for way in WAYS.values():  # to compile
        way(images[0], coarse_map(alphas[0]))
    for blur in (0, 0.6):
        errors, seconds = np.zeros((2, len(images), len(WAYS)))
        for row, (image, alpha) in enumerate(zip(images, alphas, strict=True)):
            saliency = coarse_map(alpha, blur)
            for column, way in enumerate(WAYS.values()):
                start = time.process_time()
                rgba = way(image, saliency)
                seconds[row, column] = time.process_time() - start
                errors[row, column] = np.abs(rgba[..., 3] / 255 - alpha / 255).mean()
        print_table(
            [f"Map blurred by {blur}", "Mean alpha error, thousandths", "ms"],
            zip(WAYS, 1000 * errors.mean(axis=0), 1000 * seconds.mean(axis=0), strict=True),
        )
        print(f"Less error than PyMatting in {sum(errors[:, 2] < errors[:, 1])} of {len(images)}\n")
