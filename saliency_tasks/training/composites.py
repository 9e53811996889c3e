"""Pictures whose true alpha is known, made from labelled photographs, and rough maps of them."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import cv2
import numpy as np
from numpy.random import Generator

from saliency_tasks.arrays import Array, Image, Map, resize

SIDE = 144
_FINE = 3  # outlines and hairs are drawn this many times as large
_PLACES = np.indices((SIDE, SIDE)).transpose(1, 2, 0)

Item = TypeVar("Item")
Labelled = tuple[Image, Map]  # a photograph and its mask


class Piece(NamedTuple):
    colour: Image
    alpha: Map


def one_of(items: Sequence[Item], random: Generator) -> Item:
    return items[int(random.integers(len(items)))]


def make_piece(photographs: Sequence[Labelled], random: Generator) -> Piece:
    """A piece of an object's outline, with holes, thin parts, fur or hair added to it."""
    image, mask = one_of(photographs, random)
    window = _window_on_outline(mask, _log_uniform(random, 0.7, 5), random)
    large = cv2.GaussianBlur(_cut(mask, window).astype(np.float32), (0, 0), 0.8 * window[0, 0])
    shape = np.uint8(255) * (resize(large, (_FINE * SIDE,) * 2) > 127)
    if random.random() < 0.5:
        colour = _from_inside(_cut(image, window), large > 250)
    else:
        colour = texture(photographs, random)
    if random.random() < 0.35:
        _draw_parts(shape, random)
    alpha, shade = _reduced(shape), np.ones((SIDE, SIDE), np.float32)
    if random.random() < 0.1:  # drawings and pasted objects have no soft edge at all
        return Piece(colour, np.uint8(255) * (alpha > 0.5))
    if random.random() < 0.5:  # a rounded object is darker or lighter at its rim
        rim = 1 - cv2.GaussianBlur(alpha, (0, 0), random.uniform(1, 6))
        shade += random.uniform(-1, 0.6) * rim.clip(0, 0.6)
    if random.random() < 0.55:
        colour = _with_hair(colour, alpha, shade, shape, random)
    alpha = cv2.GaussianBlur(alpha, (0, 0), _log_uniform(random, 0.35, 1.8))
    return Piece(_levels(colour * shade[..., None]), _levels(255 * alpha))


def texture(photographs: Sequence[Labelled], random: Generator) -> Image:
    """Any piece of a photograph, at times out of focus or nearly plain."""
    image, _ = one_of(photographs, random)
    side = min(round(SIDE / _log_uniform(random, 0.7, 4)), *image.shape[:2])
    y, x = (random.integers(whole - side + 1) for whole in image.shape[:2])
    piece = resize(image[y : y + side, x : x + side], (SIDE, SIDE))
    if random.random() < 0.25:
        piece = cv2.GaussianBlur(piece, (0, 0), random.uniform(1, 3))
    if random.random() < 0.25:
        plain = np.tile(random.integers(0, 256, 3, np.uint8), (SIDE, SIDE, 1))
        kept = random.uniform(0, 0.7)
        piece = cv2.addWeighted(piece, kept, plain, 1 - kept, 0)
    return piece


def composite(piece: Piece, ground: Image, random: Generator) -> Image:
    """The piece before the ground, as a camera would record it."""
    front, back = piece.colour.astype(np.float32), ground.astype(np.float32)
    share = piece.alpha * np.float32(1 / 255)
    if random.random() < 0.3:  # light mixes before the camera's curve
        mixed = np.sqrt(cv2.blendLinear(front * front, back * back, share, 1 - share))
    else:
        mixed = cv2.blendLinear(front, back, share, 1 - share)
    if random.random() < 0.15:
        mixed += random.uniform(0.3, 1) * (mixed - cv2.GaussianBlur(mixed, (0, 0), 1))
    channels = 3 if random.random() < 0.25 else 1
    grain = random.standard_normal((SIDE, SIDE, channels), np.float32)
    grain *= _log_uniform(random, 0.3, 8)
    image = _levels(mixed + grain)
    if random.random() < 0.4:
        quality = [cv2.IMWRITE_JPEG_QUALITY, int(random.integers(65, 96))]
        image = np.asarray(cv2.imdecode(cv2.imencode(".jpg", image, quality)[1], cv2.IMREAD_COLOR))
    return image


def real_edge(photographs: Sequence[Labelled], random: Generator) -> Labelled:
    """A piece of a photograph as it is. Its mask is only near the truth, but its edge is real."""
    image, mask = one_of(photographs, random)
    window = _window_on_outline(mask, random.uniform(0.7, 1.3), random)
    return _cut(image, window), cv2.GaussianBlur(_cut(mask, window), (0, 0), 0.6)


def rough_map(alpha: Map, random: Generator) -> Map:
    """What a method, or the refiner at a smaller size, might have made of this alpha."""
    factor = random.uniform(1.5, 8)
    is_misplaced = random.random() < 0.45
    if is_misplaced:
        waves = int(random.integers(3, 9))
        shifts = random.normal(0, random.uniform(0.5, 3.5), (waves, waves, 2)).astype(np.float32)
        places = _PLACES[..., ::-1].astype(np.float32) + resize(shifts, alpha.shape)
        alpha = cv2.remap(alpha, places, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)  # type: ignore[call-overload]
        alpha = cv2.GaussianBlur(alpha, (0, 0), random.uniform(0.5, 4))
        factor = random.uniform(1, 4)
    small = cv2.resize(alpha, (round(SIDE / factor),) * 2, interpolation=cv2.INTER_AREA)
    if is_misplaced:
        middle, contrast = random.uniform(90, 165), random.uniform(1.5, 5)
        small = _levels((small.astype(np.float32) - middle) * contrast + 128)
    elif random.random() < 0.55:
        small = np.uint8(255) * (small > 127)
        if random.random() < 0.5:
            small = cv2.GaussianBlur(small, (0, 0), random.uniform(0.3, 0.9))
    return resize(small, alpha.shape)


def _window_on_outline(mask: Map, zoom: float, random: Generator) -> Array:
    """The affine map to a square whose centre lies near the mask's outline."""
    ys, xs = np.nonzero(mask[1:] != mask[:-1])
    at = random.integers(len(ys)) if len(ys) else None
    centre = np.array(mask.shape[::-1]) / 2 if at is None else np.array([xs[at], ys[at]])
    shift = SIDE / 2 + random.uniform(-16, 16, 2) - zoom * centre
    return np.column_stack([zoom * np.eye(2), shift])


def _cut(array: Array, window: Array) -> Array:
    return cv2.warpAffine(array, window, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT)


def _from_inside(image: Image, inside: Array) -> Image:
    """Replace what is not `inside` by its mirror image there, so that textures reach the edge."""
    if not inside.any():
        return image
    _, labels = cv2.distanceTransformWithLabels(
        np.uint8(1) * ~inside, cv2.DIST_L2, 3, labelType=cv2.DIST_LABEL_PIXEL
    )
    nearest = np.argwhere(inside)[labels.astype(int) - 1]
    mirrored = (2 * nearest - _PLACES).clip(0, SIDE - 1)
    chosen = np.where(inside[mirrored[..., 0], mirrored[..., 1], None], mirrored, nearest)
    return image[chosen[..., 0], chosen[..., 1]]


def _draw_parts(shape: Map, random: Generator) -> None:
    """Stalks, leaves, corners and gaps."""
    for _ in range(random.integers(1, 10)):
        value, start = 255 * int(random.random() < 0.6), random.uniform(0, len(shape), (1, 2))
        if random.random() < 0.5:
            path = _strands(start, random.uniform(0, 7, 1), random.uniform(60, 400, 1), 0.1, random)
            cv2.polylines(shape, list(path), False, value, round(_log_uniform(random, 3, 30)))
        else:
            corners = start + random.normal(0, _log_uniform(random, 8, 60), (5, 2))
            cv2.fillConvexPoly(shape, cv2.convexHull(corners.astype(np.int32)), value)


def _with_hair(colour: Image, alpha: Array, shade: Array, shape: Map, random: Generator) -> Image:
    """Grow hair from the outline into `alpha` and `shade`. Returns the colours for it."""
    depth = cv2.GaussianBlur(alpha, (0, 0), 4)
    roots = np.argwhere((depth > 0.45) & (depth < 0.95))
    if not len(roots):
        return colour
    down, across = np.gradient(-depth)
    length, curl = _log_uniform(random, 6, 90), _log_uniform(random, 0.03, 0.4)
    sweep, scatter = random.normal(0, 0.7), _log_uniform(random, 0.08, 0.7)
    count = min(500, 2 + int(len(roots) * _log_uniform(random, 0.15, 6) / length))
    tufts = resize(random.normal(0, 0.5, (12, 12)), alpha.shape)
    for _ in range(3):  # each layer has its own tone
        y, x = roots[random.integers(len(roots), size=count)].T
        angles = np.arctan2(down[y, x], across[y, x]) + tufts[y, x]
        angles += random.normal(sweep, scatter, count)
        lengths = _FINE * length * random.lognormal(-0.2, 0.45, count)
        starts = _FINE * (np.column_stack([x, y]) + random.random((count, 2)))
        layer, paths = np.zeros_like(shape), _strands(starts, angles, lengths, curl, random)
        cv2.polylines(layer, list(paths), False, 255, 1)
        cv2.polylines(layer, list(paths[:, :5]), False, 255, int(random.integers(1, 4)))
        cover = _reduced(layer) * random.uniform(0.6, 1)
        alpha += cover * (1 - alpha)
        shade += cover / (alpha + 1e-3) * (random.uniform(0.7, 1.3) - shade)
    smooth = cv2.GaussianBlur(colour, (0, 0), 8)
    return cv2.blendLinear(colour, smooth, 0.7 * depth**2, 1 - 0.7 * depth**2)


def _strands(starts: Array, angles: Array, lengths: Array, curl: float, random: Generator) -> Array:
    """Curved paths, as int32 (count, points, 2)."""
    turns = random.normal(0, curl, (len(angles), 1)) + random.normal(0, curl, (len(angles), 8))
    headings = angles[:, None] + turns.cumsum(axis=1) / 2
    steps = np.dstack([np.cos(headings), np.sin(headings)]) * lengths[:, None, None] / 8
    return (starts[:, None] + steps.cumsum(axis=1) - steps).astype(np.int32)


def _reduced(drawn: Map) -> Array:
    return cv2.resize(drawn, (SIDE, SIDE), interpolation=cv2.INTER_AREA) * np.float32(1 / 255)


def _levels(values: Array) -> Array:
    return (values + 0.5).clip(0, 255).astype(np.uint8)


def _log_uniform(random: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** random.random())
