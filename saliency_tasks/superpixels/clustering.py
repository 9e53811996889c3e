"""SLICO: k-means in colour and position, each cluster scaling colour by its own spread.

Achanta et al., "SLIC superpixels compared to state-of-the-art superpixel methods", TPAMI 2012.

Departs from the paper: the centres converge on a reduced image, and the full-size pixels are
assigned to them once.
"""

import math
from typing import Annotated, TypeAlias

import numpy as np
from annotated_types import Ge, Le

from saliency_tasks.arrays import Array, Image, resize
from saliency_tasks.colour import LAB_PER_LEVEL, to_planes
from saliency_tasks.kernel import kernel
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels.connectivity import connect

MOST_SUPERPIXELS = 2000
SuperpixelCount: TypeAlias = Annotated[int, Ge(2), Le(MOST_SUPERPIXELS)]

_REDUCED_STEP = 8  # pixels between centres while they converge
_ITERATIONS = 5
_LEAST_SPREAD = 10.0**2  # squared Lab distance
_LEAST_AREA = 0.25  # of the mean area
_LIGHTNESS_WEIGHT = LAB_PER_LEVEL[0] ** 2  # undoes the scale of 8-bit Lab

# The columns of a centre, after its three colours. Positions are shares of the height and width.
_Y, _X, _SPREAD = 3, 4, 5


def superpixels(image: Stage, count: int) -> Stage:
    """The stage that gives `slico`'s labels."""
    return Stage("superpixels", slico, (image,), {"count": count}, view=draw_outlines)


def slico(image: Image, *, count: int) -> Array:
    """About `count` compact, 4-connected superpixels, as uint16 (H, W) labels 0..n-1."""
    if not 1 <= count <= MOST_SUPERPIXELS:
        raise ValueError(f"ask for 1 to {MOST_SUPERPIXELS} superpixels, not {count}")
    height, width = image.shape[:2]
    step = max(1.0, math.sqrt(height * width / count))
    rows = min(max(1, round(height / step)), count)
    columns = min(max(1, round(count / rows)), width)

    reduced_shape = min(height, rows * _REDUCED_STEP), min(width, columns * _REDUCED_STEP)
    reduced = to_planes(resize(image, reduced_shape), "lab")
    cell_rows = np.arange(reduced_shape[0]) * rows // reduced_shape[0]
    cell_columns = np.arange(reduced_shape[1]) * columns // reduced_shape[1]
    labels = (cell_rows[:, None] * columns + cell_columns).astype(np.uint16)
    centres = np.zeros((rows * columns, 6), np.float32)
    centres[:, _SPREAD] = _LEAST_SPREAD
    sums = np.empty(centres.shape, np.int64)
    for iteration in range(_ITERATIONS + 1):
        sums.fill(0)
        _move_centres(reduced, labels, centres, sums)
        if iteration < _ITERATIONS:
            labels = _nearest_centres(reduced, centres, rows, columns)
            _widen_spreads(reduced, labels, centres)

    labels = _nearest_centres(to_planes(image, "lab"), centres, rows, columns)
    return connect(labels, least_area=int(_LEAST_AREA * labels.size / len(centres)))


def draw_outlines(labels: Array, image: Image) -> Image:
    """The image with the superpixels' outlines in yellow."""
    picture = image.copy()
    picture[1:][labels[1:] != labels[:-1]] = (255, 255, 0)
    picture[:, 1:][labels[:, 1:] != labels[:, :-1]] = (255, 255, 0)
    return picture


def _nearest_centres(planes: Array, centres: Array, rows: int, columns: int) -> Array:
    height, width = planes.shape[1:]
    labels = np.zeros((height, width), np.uint16)
    nearest = np.full((height, width), np.inf, np.float32)
    _assign(planes, centres, height / rows, width / columns, nearest, labels)
    return labels


@kernel
def _colour_distance(
    planes: Array, y: int, x: int, colour: tuple[float, float, float]
) -> np.float32:
    lightness = np.float32(planes[0, y, x]) - colour[0]
    a = np.float32(planes[1, y, x]) - colour[1]
    b = np.float32(planes[2, y, x]) - colour[2]
    return np.float32(_LIGHTNESS_WEIGHT) * lightness * lightness + a * a + b * b


@kernel
def _assign(
    planes: Array, centres: Array, step_y: float, step_x: float, nearest: Array, labels: Array
) -> None:
    height, width = labels.shape
    for label in range(len(centres)):
        colour = centres[label, 0], centres[label, 1], centres[label, 2]
        colour_weight = np.float32(1) / centres[label, _SPREAD]
        centre_y, centre_x = centres[label, _Y] * height - 0.5, centres[label, _X] * width - 0.5
        left, right = max(0, int(centre_x - step_x + 1)), min(width, int(centre_x + step_x + 1))
        for y in range(max(0, int(centre_y - step_y + 1)), min(height, int(centre_y + step_y + 1))):
            dy = np.float32((y - centre_y) / step_y)
            for x in range(np.uint32(left), np.uint32(right)):
                dx = (np.float32(np.int32(x)) - np.float32(centre_x)) * np.float32(1 / step_x)
                distance = (
                    _colour_distance(planes, y, x, colour) * colour_weight + dx * dx + dy * dy
                )
                closer = distance < nearest[y, x]
                nearest[y, x] = distance if closer else nearest[y, x]
                labels[y, x] = label if closer else labels[y, x]


@kernel
def _move_centres(planes: Array, labels: Array, centres: Array, sums: Array) -> None:
    height, width = labels.shape
    for y in range(height):
        for x in range(width):
            label = labels[y, x]
            for channel in range(3):
                sums[label, channel] += planes[channel, y, x]
            sums[label, _Y] += y
            sums[label, _X] += x
            sums[label, -1] += 1
    for label in range(len(centres)):
        area = sums[label, -1]
        if area:
            for channel in range(3):
                centres[label, channel] = sums[label, channel] / area
            centres[label, _Y] = (sums[label, _Y] / area + 0.5) / height
            centres[label, _X] = (sums[label, _X] / area + 0.5) / width


@kernel
def _widen_spreads(planes: Array, labels: Array, centres: Array) -> None:
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            colour = centres[label, 0], centres[label, 1], centres[label, 2]
            distance = _colour_distance(planes, y, x, colour)
            if distance > centres[label, _SPREAD]:
                centres[label, _SPREAD] = distance
