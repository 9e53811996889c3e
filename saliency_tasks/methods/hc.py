"""Histogram contrast: a colour is as salient as it is far from the image's other colours.

Cheng, Zhang, Mitra, Huang and Hu, "Global contrast based salient region detection", CVPR 2011.

Beyond the paper's text, and as in its authors' release: the palette has from 10 to 256 colours,
and the map gets a 3x3 blur.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Image, Map, to_map
from saliency_tasks.colour.palette import find_palette, smooth_over_colours
from saliency_tasks.stage import Stage

SMOOTHING_SHARE = 0.25


def build(image: Stage) -> Stage:
    return Stage("hc", histogram_contrast, (image,))


def histogram_contrast(image: Image) -> Map:
    indices, counts, distances = find_palette(image)
    contrast = smooth_over_colours(
        distances @ counts, distances, SMOOTHING_SHARE, np.ones_like(counts)
    )
    painted = to_map(contrast).take(indices)
    return to_map(cv2.GaussianBlur(painted, (3, 3), 0))
