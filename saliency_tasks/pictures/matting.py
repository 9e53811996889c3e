"""From a small map to alpha at the photograph's size.

A small network redraws the edge from the pixels: first at about `FIRST_SIDE`, where it may move
the edge far, and then at full size. It sees only strips along the edge, so its cost follows the
outline's length and not the photograph's area. `saliency_tasks.training.refiner` makes it.
"""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, Mask, read_only, resize, shrink_to
from saliency_tasks.kernel import reordering_kernel
from saliency_tasks.models.onnx import open_session
from saliency_tasks.pictures.colours import (
    CELL,
    Colours,
    between,
    colour_at,
    in_cells,
    local_colours,
)
from saliency_tasks.pictures.crops import resampled

REFINER = Path(__file__).with_name("refiner.onnx")
FEATURES = 32
FIRST_SIDE = 1024
MOST_ENLARGEMENT = 5  # between two passes
STEP, LONGEST_STRIP = 8, 1024  # pixels; the network reduces by the first
MOST_CELLS = 640  # of local colours along a side; a large photograph needs no more
HAZE = 0.02  # an alpha this near to 0 or 1 becomes that


class Pass(NamedTuple):
    """In pixels. The last two are multiples of `STEP`."""

    reach: int  # from the rough edge, within which alpha may change
    strip_height: int
    context: int  # that the network sees around a strip


FIRST, LATER = Pass(20, 192, 16), Pass(8, 64, 8)


def rough_alpha(saliency: Map, mask: Mask) -> Map:
    """The object's `mask` at the map's size, as soft as the map is at its outline only."""
    hard = resize(mask * np.uint8(255), saliency.shape)
    inside, outside = (cv2.mean(saliency, part)[0] for part in (hard & 128, ~hard & 128))
    gain = 1.25 * 255 / max(inside - outside, 1)  # a little more than fills the range, for haze
    soft = cv2.addWeighted(saliency, gain, saliency, 0, 127.5 - gain * (inside + outside) / 2)
    near = np.ones((3, 3), np.uint8)
    return cv2.min(cv2.max(soft, cv2.erode(hard, near)), cv2.dilate(hard, near))


def refine(image: Image, rough: Map) -> tuple[Map, Colours | None]:
    """Alpha of the image's size, from a rough one of any size up to that.

    After several passes, the last one's `local_colours` still hold, and come with it.
    """
    first = math.ceil(max(image.shape) / max(FIRST_SIDE, 2 * max(rough.shape)))
    factors = [first] if first <= MOST_ENLARGEMENT else [first, math.isqrt(first)]
    alpha, settings, cells = rough, FIRST, in_cells(image)
    for factor in factors if first > 1 else ():
        shape = -(-image.shape[0] // factor), -(-image.shape[1] // factor)
        small = cells if factor == CELL else resampled(image, shape)
        alpha, settings = _refined(small, in_cells(small), alpha, settings)[0], LATER
    alpha, colours = _refined(image, cells, alpha, settings)
    return alpha, colours if first > 1 else None


def _refined(image: Image, image_cells: Image, given: Map, settings: Pass) -> tuple[Map, Colours]:
    image, rough = read_only(image), read_only(resize(given, image.shape))
    cells, (reach, strip_height, context) = in_cells(rough), settings
    freedom, coarser = _near_edge(cells, reach // CELL), max(cells.shape) // MOST_CELLS + 1
    shape = -(-cells.shape[0] // coarser), -(-cells.shape[1] // coarser)
    colours = local_colours(shrink_to(image_cells, shape), shrink_to(cells, shape))
    alpha = rough.copy()
    for top, left, height, width in _strips(freedom, strip_height, 2 * context):
        features = np.empty((1, FEATURES, height // 2 + context, width // 2 + context), np.float32)
        describe(image, rough, *colours, top - context, left - context, features[0])
        ((answer,),) = _refiner().run(None, {"features": features})
        _take(answer, context, freedom, top, left, alpha)
    return alpha, colours


@cache
def _refiner() -> Any:
    return open_session(REFINER, REFINER.read_bytes(), "refiner", None, "cpu")


def _near_edge(cells: Map, reach: int) -> Map:
    """255 at the edge, fading to 0 at `reach` cells from it, so that no hair ends abruptly."""
    around = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * reach - 1,) * 2)
    is_mixed = cv2.min(cv2.dilate(cells, around), cv2.bitwise_not(cv2.erode(cells, around)))
    return cv2.blur(cv2.threshold(is_mixed, 0, 255, cv2.THRESH_BINARY)[1], (3, 3))


def _strips(freedom: Map, height: int, gap: int) -> Iterator[tuple[int, int, int, int]]:
    """The top, left, height and width of windows that cover all where alpha may change.

    Windows are joined over a `gap` that would cost less than the context of both.
    """
    for top in range(0, CELL * len(freedom), height):
        band = freedom[top // CELL : (top + height) // CELL]
        columns = np.flatnonzero(band.any(axis=0))
        for run in np.split(columns, np.flatnonzero(np.diff(columns) > gap // CELL) + 1):
            if len(run):
                rows = np.flatnonzero(band[:, run[0] : run[-1] + 1].any(axis=1))
                (y0, y1), (x0, x1) = _in_steps(rows), _in_steps(run)
                for left in range(x0, x1, LONGEST_STRIP):
                    yield top + y0, left, y1 - y0, min(LONGEST_STRIP, x1 - left)


def _in_steps(cells: Array) -> tuple[int, int]:
    """The span of these cells in pixels, rounded outwards."""
    return int(cells[0]) * CELL // STEP * STEP, -(-(int(cells[-1]) + 1) * CELL // STEP) * STEP


@reordering_kernel
def _take(answer: Array, context: int, freedom: Map, top: int, left: int, alpha: Map) -> None:
    """Move `alpha` towards the refiner's answer for a strip, as far as it is free to."""
    for row in range(min(2 * answer.shape[1] - 2 * context, alpha.shape[0] - top)):
        for column in range(min(2 * answer.shape[2] - 2 * context, alpha.shape[1] - left)):
            y, x = top + row, left + column
            value = answer[row % 2 * 2 + column % 2, (row + context) // 2, (column + context) // 2]
            level = np.float32(255 / (1 - 2 * HAZE)) * (value - np.float32(HAZE))
            level = min(max(level, np.float32(0)), np.float32(255))
            share = np.float32(freedom[y // CELL, x // CELL]) * np.float32(1 / 255)
            alpha[y, x] = level * share + alpha[y, x] * (np.float32(1) - share) + np.float32(0.5)


@reordering_kernel
def describe(
    image: Image, rough: Map, objects: Array, grounds: Array, top: int, left: int, out: Array
) -> None:
    """Fill `out` (FEATURES, H / 2, W / 2) with the refiner's input for a window of H by W pixels.

    Each of the four pixels of a block has its rough alpha, the alpha that the two local colours
    imply, its distances from those, and its colour. Beyond the image its border is repeated.
    """
    (height, width), blocks = rough.shape, out.shape[2]
    unit, half, one = np.float32(1 / 128), np.float32(0.5), np.float32(1)
    # A row's values are gathered first, so that the arithmetic on them vectorises.
    back, line = np.empty((3, blocks), np.float32), np.empty((4, blocks), np.float32)
    around = [between(left + 2 * block + 0.5, objects.shape[1], width) for block in range(blocks)]
    for row in range(out.shape[1]):
        rows = between(top + 2 * row + 0.5, objects.shape[0], height)
        red, green, blue, contrast = out[28, row], out[29, row], out[30, row], out[31, row]
        for at in range(blocks):
            front, ground = (
                colour_at(objects, rows, around[at]),
                colour_at(grounds, rows, around[at]),
            )
            back[0, at], back[1, at], back[2, at] = ground
            red[at], green[at] = (front[0] - ground[0]) * unit, (front[1] - ground[1]) * unit
            blue[at] = (front[2] - ground[2]) * unit
        for at in range(blocks):
            contrast[at] = np.sqrt(red[at] * red[at] + green[at] * green[at] + blue[at] * blue[at])
        for pixel in range(4):
            y = min(max(top + 2 * row + pixel // 2, 0), height - 1)
            for at in range(blocks):
                x = np.uintp(min(max(left + 2 * at + pixel % 2, 0), width - 1))
                for channel in range(3):
                    line[channel, at] = (
                        np.float32(image[y, x, channel]) - back[channel, at]
                    ) * unit
                line[3, at] = np.float32(rough[y, x]) * np.float32(1 / 255)
            for channel in range(3):
                colour, towards = out[16 + 4 * channel + pixel, row], out[28 + channel, row]
                for at in range(blocks):
                    colour[at] = line[channel, at] - half * towards[at]
            given, implied = out[pixel, row], out[4 + pixel, row]
            nearer, apart = out[8 + pixel, row], out[12 + pixel, row]
            for at in range(blocks):
                r, g, b, span = line[0, at], line[1, at], line[2, at], contrast[at] * contrast[at]
                along, away = r * red[at] + g * green[at] + b * blue[at], r * r + g * g + b * b
                share = (along + np.float32(0.01) * line[3, at]) / (span + np.float32(0.01))
                from_ground, from_object = np.sqrt(away), np.sqrt(abs(away - along - along + span))
                given[at], implied[at] = line[3, at] - half, min(max(share - half, -one), one)
                nearer[at] = (from_ground - from_object) / (
                    from_ground + from_object + np.float32(0.05)
                )
                apart[at] = from_ground / (from_ground + np.float32(0.2)) - half
