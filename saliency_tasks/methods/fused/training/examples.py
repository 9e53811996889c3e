"""Training examples: one copy of an image as its superpixels and their truth, in one array."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Mask
from saliency_tasks.lighting import Light
from saliency_tasks.methods.fused.pixels import measure
from saliency_tasks.methods.fused.regions import MEASUREMENTS, Regions, describe
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import region_means, slico

COPIES = (
    (Light(), False),
    (Light("gain", 0.2), True),
    (Light("gain", 1.7), True),
)
"""The light of each copy of an image, and whether it is mirrored. The first is the plain one."""


def example(image: Stage, mask: Stage, *, mirrored: bool) -> Stage:
    """The stage that gives all that `train` needs of one copy."""
    return Stage("fused.example", make_example, (image, mask), {"mirrored": mirrored})


def make_example(image: Image, mask: Mask, *, mirrored: bool, count: int = 200) -> Array:
    """Flat float16: the number of regions, their truth, their table, and their boundaries."""
    if mirrored:
        image, mask = cv2.flip(image, 1), mask[:, ::-1]
    pixels = measure(image)
    labels = slico(pixels.rgb, count=count)
    table, pairs, boundaries = describe(pixels, labels)
    share = cv2.resize(mask.astype(np.float32), labels.shape[::-1], interpolation=cv2.INTER_AREA)
    truth = region_means(labels, share)
    parts = [np.array([len(truth)]), truth, table.ravel(), pairs.ravel(), boundaries]
    return np.concatenate(parts, dtype=np.float16)


def unpack(example: Array) -> tuple[Regions, Array]:
    """An example's regions, and each one's share of foreground."""
    values, count = example.astype(np.float32), int(example[0])
    end = 1 + (1 + MEASUREMENTS) * count
    columns, edges = values[1:end].reshape(-1, count), values[end:].reshape(3, -1)
    return Regions(columns[1:], edges[:2].astype(np.intp), edges[2]), columns[0]
