"""Locality-sensitive histograms, and the illumination-invariant feature that is read from them.

He, Yang, Lau, Wang and Yang, "Visual Tracking via Locality Sensitive Histograms", CVPR 2013.
Time and memory grow with pixels times bins, so reduce the image first: 100 to 160 pixels on the
long side are enough.
"""

import math
from functools import lru_cache

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import reordering_kernel


def invariant_feature(
    picture: Array,
    *,
    bins: int = 32,
    sigma: float = 0.5,
    kappa: float = 0.1,
    tolerance: float = 0.1,
) -> Array:
    """The share of each pixel's surroundings that has about the pixel's own value.

    `picture` is uint8 (H, W) or (H, W, C), and the result float32 of the same shape in (0, 1].
    Each pixel has a histogram of all pixels, whose weights fall by exp(-sqrt(2) / sigma) over one
    image height or width.

    "About" is a Gaussian over the bins, `kappa` times the pixel's bin wide, so that it stretches
    with the light as the histogram does. It is never narrower than `tolerance` bins.
    """
    height, width = picture.shape[:2]
    row_decay, row_total = _decay(height, sigma)
    column_decay, column_total = _decay(width, sigma)
    intervals = _soft_intervals(bins, kappa, tolerance)
    channels = np.array(np.atleast_3d(picture).transpose(2, 0, 1), order="C")
    feature = np.empty(channels.shape, np.float32)
    counts = np.empty((height, width, bins), np.float32)
    for channel, shares in zip(channels, feature, strict=True):
        _count(channel, row_decay, column_decay, counts)
        _integrate(counts.reshape(-1, bins), channel.ravel(), intervals, shares.ravel())
    feature /= np.outer(row_total, column_total)
    return np.stack(tuple(feature), axis=-1).reshape(picture.shape)


def _decay(side: int, sigma: float) -> tuple[float, Array]:
    """The factor per pixel along one axis, and the sum of all weights seen from each position."""
    decay = math.exp(-math.sqrt(2) / (sigma * side))
    one_way = np.cumsum(decay ** np.arange(side))
    return decay, (one_way + one_way[::-1] - 1).astype(np.float32)


def _count(channel: Array, row_decay: float, column_decay: float, counts: Array) -> None:
    """Fill `counts` with the histograms, not yet normalised."""
    height, width, bins = counts.shape
    one_hot = np.eye(bins, dtype=np.float32)[np.arange(256) * bins // 256]
    one_hot.take(channel, axis=0, out=counts, mode="clip")  # the default mode copies `out`
    _spread(counts, np.float32(column_decay))
    _spread(counts.reshape(1, height, width * bins), np.float32(row_decay))


@lru_cache(maxsize=16)
def _soft_intervals(bins: int, kappa: float, tolerance: float) -> Array:
    """float32 (256, bins): how much each bin counts as equal to each grey level."""
    own = (np.arange(256) * bins // 256)[:, None]
    radius = np.maximum(tolerance, kappa * own)
    return np.exp(-0.5 * ((np.arange(bins) - own) / radius) ** 2).astype(np.float32)


@reordering_kernel
def _spread(counts: Array, decay: np.float32) -> None:
    """Convolve the middle axis with decay ** abs(distance), in place.

    With L the sums from the left, the paper's L + R - Q obeys H[p] = (1 - a²) L[p] + a H[p + 1].
    """
    lines, length, depth = counts.shape
    own = np.float32(1) - decay * decay
    for line in range(lines):
        for p in range(1, length):
            here, before = counts[line, p], counts[line, p - 1]
            for i in range(depth):
                here[i] += decay * before[i]
        for p in range(length - 2, -1, -1):
            here, after = counts[line, p], counts[line, p + 1]
            for i in range(depth):
                here[i] = own * here[i] + decay * after[i]


@reordering_kernel
def _integrate(counts: Array, levels: Array, intervals: Array, out: Array) -> None:
    for p in range(len(levels)):
        total = np.float32(0)
        for b in range(counts.shape[1]):
            total += counts[p, b] * intervals[levels[p], b]
        out[p] = total
