"""Region contrast: a region is salient if its colours differ from those of large regions nearby.

Cheng, Mitra, Huang, Torr and Hu, "Global contrast based salient region detection", TPAMI 2015.
The form of CVPR 2011 has smaller regions, and neither the centre and border priors nor the
smoothing over colours.

Beyond the papers' text, and as in their authors' release: regions are found in CIE Lab, the border
strip itself is zeroed, and the map gets a 3x3 blur.
"""

from enum import IntEnum

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, read_only, to_map
from saliency_tasks.colour import to_float_lab
from saliency_tasks.colour.palette import Palette, find_palette, smooth_over_colours
from saliency_tasks.kernel import kernel
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import paint_map, pairwise_distances, region_centroids, region_count
from saliency_tasks.superpixels.felzenszwalb import felzenszwalb

SPATIAL_VARIANCE = 0.4
CENTRE_BIAS = 9
BORDER_STRIP = 0.02  # of each side
BORDER_CONTACT = 0.4  # a region that follows the border for more of its extent is background
SMOOTHING_SHARE = 0.1


class Form(IntEnum):
    """The year of the paper to follow."""

    CONFERENCE = 2011
    JOURNAL = 2015


def build(image: Stage, *, form: Form = Form.JOURNAL) -> Stage:
    return Stage("rc", region_saliency, (image,), {"form": Form(form).value})


def region_saliency(image: Image, *, form: int) -> Map:
    lab = to_float_lab(image)
    labels = felzenszwalb(lab, scale=50, sigma=0.5, min_size=200 if form == Form.JOURNAL else 50)
    palette = find_palette(image)
    histograms = _histograms(labels, palette.indices, region_count(labels), len(palette.counts))
    contrast = region_contrast(histograms, region_centroids(labels), palette.distances)
    if form == Form.JOURNAL:
        saliency = _refined(contrast, labels, histograms, palette)
    else:
        saliency = paint_map(labels, contrast)
    return to_map(cv2.GaussianBlur(saliency, (3, 3), 0))


def region_contrast(histograms: Array, centroids: Array, distances: Array) -> Array:
    """Each region's sum, over the others, of area x nearness x mean distance between pixels.

    `histograms` (n, K) counts the regions' pixels by colour, and `distances` is (K, K).
    """
    nearness = np.exp(pairwise_distances(centroids) ** 2 / -SPATIAL_VARIANCE)
    np.fill_diagonal(nearness, 0)
    surroundings = nearness @ histograms @ distances
    return (histograms * surroundings).sum(axis=1) / histograms.sum(axis=1)


def _refined(contrast: Array, labels: Array, histograms: Array, palette: Palette) -> Map:
    """Apply the centre and border priors, and smooth over colours and then over regions."""
    (height, width), count = labels.shape, len(contrast)
    strip_y, strip_x = (max(1, round(BORDER_STRIP * side)) for side in labels.shape)
    inside = np.s_[strip_y:-strip_y, strip_x:-strip_x]

    rows = _histograms(labels, np.arange(height)[:, None], count, height)
    columns = _histograms(labels, np.arange(width), count, width)
    off_centre = (_deviation(rows, (height - 1) / 2) / height) ** 2
    off_centre += (_deviation(columns, (width - 1) / 2) / width) ** 2
    contact = _contact(rows, strip_y) / _extent(columns)
    contact += _contact(columns, strip_x) / _extent(rows)
    foreground = contact <= BORDER_CONTACT
    by_region = to_map(contrast * np.exp(-CENTRE_BIAS * off_centre)) * foreground

    inner = _histograms(labels[inside], palette.indices[inside], *histograms.shape)
    by_colour = smooth_over_colours(
        by_region @ inner / palette.counts, palette.distances, SMOOTHING_SHARE, palette.counts
    )
    by_region = to_map(histograms @ by_colour / histograms.sum(axis=1)) * foreground
    saliency = np.zeros(labels.shape, np.uint8)
    saliency[inside] = paint_map(labels[inside], by_region)
    return saliency


def _histograms(labels: Array, values: Array, regions: int, bins: int) -> Array:
    """How many pixels of each region have each value, as float32 (regions, bins)."""
    counts = np.zeros((regions, bins), np.int32)
    values = np.broadcast_to(values.astype(np.uint16), labels.shape)
    _count(read_only(labels).ravel(), read_only(values).ravel(), counts)
    return counts.astype(np.float32)


def _deviation(profiles: Array, origin: Array | float) -> Array:
    """The mean distance from `origin` of each region's pixels, given their counts along an axis."""
    distances = np.abs(np.arange(profiles.shape[1]) - origin)
    return (profiles * distances).sum(axis=1) / profiles.sum(axis=1)


def _extent(profiles: Array) -> Array:
    """The length along this axis of a rectangle with the same spread as each region."""
    middles = profiles @ np.arange(profiles.shape[1]) / profiles.sum(axis=1)
    return np.maximum(4 * _deviation(profiles, middles[:, None]), 1)


def _contact(profiles: Array, strip: int) -> Array:
    """The length for which each region follows the two borders that end this axis."""
    return (profiles[:, :strip] + profiles[:, -strip:]).sum(axis=1) / strip


@kernel
def _count(labels: Array, values: Array, counts: Array) -> None:
    for pixel in range(len(labels)):
        counts[labels[pixel], values[pixel]] += 1
