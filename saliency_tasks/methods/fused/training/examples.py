"""Training examples: one copy of an image as its superpixels and their truth, in one array."""

import zlib

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Mask
from saliency_tasks.lighting import Light
from saliency_tasks.methods.fused.pixels import measure
from saliency_tasks.methods.fused.regions import MEASUREMENTS, ROWS, Regions, describe
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import region_means, slico

COPIES = (
    (Light(), False),
    (Light("gain", 0.15), True),
    (Light("gain", 0.6), True),
    (Light("gain", 1.3), True),
    (Light("gain", 1.85), True),
    (Light("gamma", 1.3), True),
    (Light("temperature", 5000), True),
    (Light("gradient", 0.6), True),
)
"""The light of each copy of an image, and whether it is mirrored. The first is the plain one."""

_SUPERPIXELS = (140, 240)
_MOST_CROP = 0.16  # of the height or width, at each side
_MOST_TURN = 0.12  # radians


def example(image: Stage, mask: Stage, *, mirrored: bool) -> Stage:
    """The stage that gives all that `train` needs of one copy."""
    return Stage("fused.example", make_example, (image, mask), {"mirrored": mirrored}, version=5)


def make_example(image: Image, mask: Mask, *, mirrored: bool) -> Array:
    """One copy's packed regions, and the share of each that `mask` covers.

    A mirrored copy is also cropped and turned a little. That and the number of superpixels are
    seeded from the pixels, so they differ from light to light.
    """
    random = np.random.default_rng(zlib.crc32(image.tobytes()))
    share = _fitted(mask != 0, image.shape)
    if mirrored:
        image, share = _reframed((image, share), random)
    pixels = measure(image)
    labels = slico(pixels.rgb, count=int(random.integers(*_SUPERPIXELS)))
    return pack(describe(pixels, labels), region_means(labels, _fitted(share, labels.shape)))


def pack(regions: Regions, truth: Array) -> Array:
    """Flat float16: the number of regions, their truth, their table, and their boundaries."""
    table, pairs, boundaries = regions
    parts = [np.array([len(truth)]), truth, table.ravel(), pairs.ravel(), boundaries]
    return np.concatenate(parts, dtype=np.float16)


def unpack(example: Array) -> tuple[Regions, Array]:
    """An example's regions, and each one's share of foreground."""
    values, count = example.astype(np.float32), int(example[0])
    end = 1 + (1 + MEASUREMENTS) * count
    columns, edges = values[1:end].reshape(-1, count), values[end:].reshape(3, -1)
    return Regions(columns[1:], edges[:2].astype(np.intp), edges[2]), columns[0]


def _fitted(share: Array, shape: tuple[int, ...]) -> Array:
    return cv2.resize(share.astype(np.float32), shape[1::-1], interpolation=cv2.INTER_AREA)


def _reframed(pictures: tuple[Array, ...], random: np.random.Generator) -> list[Array]:
    """The same mirrored, turned part of each picture, stretched to the picture's size."""
    size = pictures[0].shape[1::-1]
    before, after = random.uniform(0, _MOST_CROP, (2, 2))
    turn = random.uniform(-_MOST_TURN, _MOST_TURN)
    linear = np.array([[-1, turn], [turn, 1]]) * (1 - before - after)
    centre = (np.array(size) - 1) / 2
    to_source = np.column_stack([linear, centre * (1 + before - after) - linear @ centre])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    return [
        cv2.warpAffine(picture, to_source, size, flags=flags, borderMode=cv2.BORDER_REFLECT)
        for picture in pictures
    ]


def jitter(table: Array, random: np.random.Generator) -> None:
    """Change a `Regions.table` in place as another camera might, so that no example repeats."""
    position, sides, colour = (table[ROWS[name]] for name in ("position", "sides", "colour"))
    if random.random() < 0.5:
        position[1] *= -1
        sides[[2, 3]] = sides[[3, 2]]
    position += random.uniform(-0.12, 0.12, (2, 1)) * (1 - position**2)

    contrast, saturation = np.exp(random.normal(0, (0.075, 0.15)))
    hue = random.normal(0, 0.2)
    cos, sin = saturation * np.cos(hue), saturation * np.sin(hue)
    colour[:] = np.array([[contrast, 0, 0], [0, cos, sin], [0, -sin, cos]]) @ colour
    colour += random.normal(0, (0.1, 0.15, 0.15))[:, None]
    table[ROWS["filters"]] += random.normal(0, 0.15)
