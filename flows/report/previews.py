"""Small JPEG files as stored stages, so that a second report reads no image."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from saliency_tasks.arrays import Array, shrink
from saliency_tasks.stage import Stage
from storage.decoding import encode_jpeg

PREVIEW = "preview"
SIDE = 224
MOST_BYTES = 10_000
_QUALITIES = (80, 60, 35, 15, 3)


def preview_of(stage: Stage) -> Stage:
    if stage.view:
        return Stage(PREVIEW, partial(viewed, stage.view), (stage, *stage.inputs))
    return Stage(PREVIEW, thumbnail, (stage,))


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
