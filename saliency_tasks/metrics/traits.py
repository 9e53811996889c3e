"""What sets one image apart from another, for finding where a method fails."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Mask

SPECK = 0.01  # a smaller share of the mask's pixels is not an object of its own


def object_traits(mask: Mask) -> Array:
    """The number of objects, and how far their centroid lies from the centre, a corner being 1."""
    pixels = np.ascontiguousarray(mask).view(np.uint8)
    _, _, boxes, centroids = cv2.connectedComponentsWithStats(pixels)
    if not len(areas := boxes[1:, cv2.CC_STAT_AREA]):
        return np.array([0, np.nan])
    centroid = np.average(centroids[1:], axis=0, weights=areas)
    offset = 2 * (centroid + 0.5) / mask.shape[::-1] - 1
    count = np.count_nonzero(areas >= min(SPECK * areas.sum(), areas.max()))
    return np.array([count, np.sqrt(np.mean(offset**2))])


def brightness(image: Image) -> float:
    """The mean luma, from 0 to 1."""
    return float(np.dot(cv2.mean(image)[:3], (0.299, 0.587, 0.114))) / 255
