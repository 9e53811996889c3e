"""Labelled pictures that need no download: cuts from scikit-image's photographs, on others."""

from collections.abc import Iterator

import cv2
import numpy as np
from skimage import data

from saliency_tasks.arrays import Array, Image, Mask, resize

# A photograph, and the top, bottom, left and right of its subject.
SUBJECTS = {
    "astronaut": (data.astronaut, (10, 230, 130, 320)),
    "cat": (data.chelsea, (20, 290, 80, 400)),
    "coffee": (data.coffee, (10, 390, 70, 490)),
    "retina": (data.retina, (300, 1100, 100, 900)),
}
# A photograph, and the colour of the light on it.
GROUNDS = {
    "grass": (data.grass, (0.55, 0.9, 0.45)),
    "gravel": (data.gravel, (0.85, 0.85, 0.9)),
    "brick": (data.brick, (1.0, 0.8, 0.65)),
    "launch": (data.rocket, (1.0, 1.0, 1.0)),
    "moon": (data.moon, (0.6, 0.8, 1.0)),
    "stars": (data.hubble_deep_field, (1.0, 1.0, 1.0)),
}


def scenes(
    shape: tuple[int, int] = (300, 400), *, seed: int = 0
) -> Iterator[tuple[str, Image, Mask]]:
    """Each subject on each ground, with its name and its exact mask."""
    random = np.random.default_rng(seed)
    grounds = {name: _ground(load(), tint, shape) for name, (load, tint) in GROUNDS.items()}
    for subject, (load, (top, bottom, left, right)) in SUBJECTS.items():
        cut = load()[top:bottom, left:right]
        for name, ground in grounds.items():
            side = round(min(shape) * random.uniform(0.5, 0.75))
            y, x = (round((whole - side) * random.uniform(0.2, 0.8)) for whole in shape)
            mask = np.zeros(shape, bool)
            mask[y : y + side, x : x + side] = outline = _outline(side, random)
            image = ground.copy()
            image[mask] = cv2.resize(cut, (side, side), interpolation=cv2.INTER_AREA)[outline]
            yield f"{subject}-{name}", image, mask


def _ground(photograph: Array, tint: tuple[float, float, float], shape: tuple[int, int]) -> Image:
    return resize((np.atleast_3d(photograph) * tint).astype(np.uint8), shape)


def _outline(side: int, random: np.random.Generator) -> Mask:
    """A pebble: a circle whose radius varies smoothly."""
    y, x = np.meshgrid(*[np.linspace(-1, 1, side)] * 2, indexing="ij")
    angle = np.arctan2(y, x)
    ripples = sum(0.05 * np.cos(n * angle + random.uniform(0, 2 * np.pi)) for n in (2, 3, 4))
    return np.hypot(y, x) < 0.85 + ripples
