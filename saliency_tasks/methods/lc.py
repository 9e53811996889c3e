"""Luminance contrast: the summed distance from each pixel's grey level to every other pixel's.

Zhai and Shah, "Visual Attention Detection in Video Sequences Using Spatiotemporal Cues", ACM
Multimedia 2006.

Departures: only the spatial, pixel-level map, on grey, as the saliency benchmarks use it.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Image, Map, to_map
from saliency_tasks.stage import Stage


def build(image: Stage) -> Stage:
    return Stage("lc", luminance_contrast, (image,))


def luminance_contrast(image: Image) -> Map:
    grey = cv2.cvtColor(image, cv2.COLOR_RGB2GRAY)
    counts = cv2.calcHist([grey], [0], None, [256], [0, 256]).ravel()
    # One level up is a step away from the pixels at or below, and towards all the others.
    slope = 2 * np.cumsum(counts, dtype=np.float64) - grey.size
    contrast = np.cumsum(slope) - slope
    present = counts > 0
    table = np.zeros(256, np.uint8)
    table[present] = to_map(contrast[present])
    return cv2.LUT(grey, table)
