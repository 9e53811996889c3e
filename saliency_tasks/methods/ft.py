"""Frequency-tuned saliency: the distance from each blurred pixel to the image's mean colour.

Achanta, Hemami, Estrada and Süsstrunk, "Frequency-tuned Salient Region Detection", CVPR 2009.

Departures: the distance is squared, as in the authors' program, and Lab is rounded to 8 bits.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Image, Map, to_map
from saliency_tasks.colour import LAB_PER_LEVEL, to_lab
from saliency_tasks.stage import Stage


def build(image: Stage) -> Stage:
    return Stage("ft", distance_to_mean, (image,))


def distance_to_mean(image: Image) -> Map:
    distance = np.zeros(image.shape[:2], np.float32)
    for channel, unit in zip(cv2.split(to_lab(image)), LAB_PER_LEVEL, strict=True):
        squares = ((np.arange(256) - cv2.mean(channel)[0]) * unit) ** 2
        # With no sigma, OpenCV takes the paper's binomial kernel: 1 4 6 4 1.
        distance += cv2.LUT(cv2.GaussianBlur(channel, (5, 5), 0), squares.astype(np.float32))
    return to_map(distance)
