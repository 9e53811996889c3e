"""The S-measure of Fan et al. (ICCV 2017), from histograms.

The moments are whole numbers, so a flat region has no variance, whatever its level.
"""

from math import sqrt
from typing import NamedTuple

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.metrics.rows import LEVELS


class Moments(NamedTuple):
    """Of some pixels' map values."""

    size: int
    total: int
    squares: int

    @property
    def scatter(self) -> int:
        """The sum of squared deviations, times the size."""
        return self.size * self.squares - self.total**2


def s_measure(counts: Array, low: int, span: int) -> float:
    """The S-measure of the map `(value - low) / span`.

    `counts` is (4, 2, 256): by quadrant round the mask's centroid, outside or inside, and value.
    """
    values = np.arange(-low, LEVELS - low)
    moments = counts @ np.array([np.ones_like(values), values, values * values]).T
    outside, inside = map(Moments._make, moments.sum(axis=0).tolist())
    size = outside.size + inside.size
    if not inside.size:
        return 1 - outside.total / (span * size)
    if not outside.size:
        return inside.total / (span * size)
    objects = _object_score(inside, span, ideal=1) + _object_score(outside, span, ideal=0)
    quadrants = zip(moments.sum(axis=1).tolist(), moments[:, 1].tolist(), strict=True)
    regions = sum(_region_score(Moments(*whole), Moments(*part), span) for whole, part in quadrants)
    return max(0.0, (objects + regions) / (2 * size))


def _object_score(pixels: Moments, span: int, *, ideal: int) -> float:
    """How near to `ideal` and how even one class is, times its size."""
    closeness = 1 - abs(ideal - pixels.total / (span * pixels.size))
    deviation = sqrt(pixels.scatter / (pixels.size * max(pixels.size - 1, 1))) / span
    return pixels.size * 2 * closeness / (closeness**2 + 1 + deviation)


def _region_score(whole: Moments, inside: Moments, span: int) -> float:
    """The structural similarity of map and mask in one quadrant, times its size."""
    truth = Moments(whole.size, span * inside.size, span**2 * inside.size)
    covariance = whole.size * span * inside.total - whole.total * truth.total
    spread = (whole.total**2 + truth.total**2) * (whole.scatter + truth.scatter)
    return whole.size * (4 * whole.total * truth.total * covariance / spread if spread else 1.0)
