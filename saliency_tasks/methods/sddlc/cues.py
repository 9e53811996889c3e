"""The cues that SDDLC reads from the pixels. They are small 8-bit pictures, cheap to store."""

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, resize, shrink, to_map
from saliency_tasks.colour import to_lab
from saliency_tasks.features.barrier import barrier_distance
from saliency_tasks.features.invariant import invariant_feature
from saliency_tasks.features.priors import colour_prior

_SIDE = 160


def stretched_lab(image: Image) -> Array:
    """The reduced image as uint8 (h, w, 3) Lab. Stretching each channel undoes a global gain."""
    return cv2.merge([to_map(channel) for channel in cv2.split(to_lab(shrink(image, _SIDE)))])


def feature(image: Image, *, bins: int, sigma: float, kappa: float) -> Array:
    """The invariant feature of L, a and b as uint8 (h, w, 3): bright areas, dark outlines."""
    shares = invariant_feature(stretched_lab(image), bins=bins, sigma=sigma, kappa=kappa)
    return cv2.convertScaleAbs(shares, alpha=255)


def warmth(image: Image, *, sigma: float) -> Array:
    """The colour prior as uint8 (h, w)."""
    return cv2.convertScaleAbs(colour_prior(to_lab(shrink(image, _SIDE)), sigma=sigma), alpha=255)


def warmth_view(_: Array, image: Image) -> Map:
    """The prior only rules out the coldest colours, so it is white in most of most photographs.

    A wider sigma ranks the pixels in the same order, and shows it.
    """
    return enlarged_map(warmth(image, sigma=1), image)


def enclosure(invariant: Array) -> Array:
    """How firmly the feature's outlines shut each pixel off from the border, as float32 (h, w)."""
    return channel_sum(barrier_distance(invariant).astype(np.float32))


def channel_sum(values: Array) -> Array:
    """(h, w, 3) to (h, w). NumPy is many times slower over so short an axis."""
    return values[..., 0] + values[..., 1] + values[..., 2]


def feature_map(invariant: Array, image: Image) -> Map:
    return enlarged_map(enclosure(invariant), image)


def enlarged_map(cue: Array, image: Image) -> Map:
    return to_map(enlarged(cue, image))


def enlarged(cue: Array, image: Image) -> Array:
    return resize(cue, image.shape)
