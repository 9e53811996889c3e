"""Small JPEG files as stored stages, so that a second report reads no image."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, fitted_shape, shrink
from saliency_tasks.boxes import Subject, parse_ratio, window
from saliency_tasks.pictures import crops
from saliency_tasks.stage import Stage
from storage.decoding import encode_jpeg

PREVIEW = "preview"
SIDE = 224
MOST_BYTES = 10_000
BOX_COLOUR, CROP_COLOUR = (255, 214, 0), (255, 255, 255)
_QUALITIES = (80, 60, 35, 15, 3)
_VIEW_VERSIONS = {"sddlc.colour": 2}  # since a view is in no recipe


def preview_of(stage: Stage) -> Stage:
    if stage.view:
        version = _VIEW_VERSIONS.get(stage.name, 1)
        return Stage(PREVIEW, partial(viewed, stage.view), (stage, *stage.inputs), version=version)
    return Stage(PREVIEW, thumbnail, (stage,))


def drawing_of(image: Stage, saliency: Stage, what: str, **params: Any) -> Stage:
    """A preview of one of `_DRAWINGS`, from the image as the methods saw it."""
    return Stage(PREVIEW, drawn, (image, saliency), {"what": what, **params})


def drawn(image: Image, saliency: Map, *, what: str, **params: Any) -> Array:
    return thumbnail(_DRAWINGS[what](image, saliency, **params))


def _with_boxes(image: Image, saliency: Map, *, ratios: Sequence[str]) -> Image:
    small = shrink(image, SIDE).copy()
    subject = Subject(saliency, small.shape)
    outlines = [(window(subject, parse_ratio(ratio)), CROP_COLOUR) for ratio in ratios]
    for (x0, y0, x1, y1), colour in outlines + [(subject.box, BOX_COLOUR)] * subject.found:
        cv2.rectangle(small, (x0, y0), (x1 - 1, y1 - 1), (0, 0, 0), 4)
        cv2.rectangle(small, (x0, y0), (x1 - 1, y1 - 1), colour, 2)
    return small


def _cropped(
    image: Image, saliency: Map, *, ratio: str, zoom: bool, pad: bool, margin: float
) -> Image:
    subject = Subject(saliency, image.shape)
    box = window(subject, parse_ratio(ratio), zoom=zoom, pad=pad, margin=margin)
    shape = fitted_shape((box.y1 - box.y0, box.x1 - box.x0), SIDE)
    return crops.thumbnail(image, image.shape[:2], box, shape, crops.WHITE)


def _cut_out(image: Image, saliency: Map, *, matte_side: int | None) -> Image:
    """On a chequered ground."""
    from saliency_tasks.pictures.cutouts import cutout  # which loads numba

    rgba = cutout(image, saliency, Subject(saliency, image.shape), matte_side=matte_side)
    squares = (np.indices(image.shape[:2]) * 16 // max(image.shape)).sum(axis=0) % 2
    ground = np.dstack([np.where(squares, np.uint8(200), np.uint8(240))] * 3)
    if rgba is None:
        return ground
    share = rgba[..., 3] / np.float32(255)
    return cv2.blendLinear(np.ascontiguousarray(rgba[..., :3]), ground, share, 1 - share)


_DRAWINGS: dict[str, Callable[..., Image]] = {
    "boxes": _with_boxes,
    "crop": _cropped,
    "cutout": _cut_out,
}


def viewed(view: Callable[..., Array], *values: Any) -> Array:
    return thumbnail(view(*values))


def thumbnail(value: Any) -> Array:
    """The bytes of a JPEG file, or none if the value is not a picture."""
    is_grid = isinstance(value, np.ndarray) and value.ndim >= 2 and value.shape[2:] in ((), (3,))
    if not is_grid or value.dtype not in (np.uint8, bool):
        return np.empty(0, np.uint8)
    small = shrink(value * np.uint8(255) if value.dtype == bool else value, SIDE)
    for quality in _QUALITIES:
        if len(file := encode_jpeg(small, quality)) <= MOST_BYTES:
            break
    return np.frombuffer(file, np.uint8)
