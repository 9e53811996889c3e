"""Masks and overlays. The map may be smaller than the image, and is enlarged last."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, resize, shrink
from saliency_tasks.boxes.subject import object_mask

HEAT_OPACITY = 0.55

_RAMP = np.arange(256, dtype=np.uint8)[:, None]
_HEAT = np.ascontiguousarray(cv2.applyColorMap(_RAMP, cv2.COLORMAP_INFERNO)[..., ::-1])


def binary_mask(saliency: Map, size: tuple[int, ...] | None = None) -> Array:
    """The object that the boxes hold, as uint8 0 and 255; all 0 where nothing stands out.

    It has the size of the map, or `size` (height, width).
    """
    coverage = resize(object_mask(shrink(saliency)) * np.uint8(255), size or saliency.shape)
    return cv2.threshold(coverage, 127, 255, cv2.THRESH_BINARY, dst=coverage)[1]


def overlay(image: Image, saliency: Map) -> Image:
    """The image under the map's heat colours, from black through red to yellow."""
    heat = resize(cv2.applyColorMap(saliency, _HEAT), image.shape)
    return cv2.addWeighted(heat, HEAT_OPACITY, image, 1 - HEAT_OPACITY, 0, dst=heat)
