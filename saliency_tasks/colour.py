"""Colour spaces."""

import cv2

from saliency_tasks.arrays import Array, Image


def to_lab(image: Image) -> Array:
    """CIE Lab as uint8 (H, W, 3): L times 2.55, and a and b plus 128."""
    return cv2.cvtColor(image, cv2.COLOR_RGB2Lab)
