"""Superpixels, each described by itself, and the boundaries between them."""

from itertools import accumulate
from typing import NamedTuple

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.methods.fused.pixels import PLANES, Pixels
from saliency_tasks.methods.fused.totals import means_from_totals
from saliency_tasks.methods.ocltp.texture import texture_histograms
from saliency_tasks.superpixels import (
    border_regions,
    region_areas,
    region_centroids,
    region_count,
)

_SIZES = {
    "area": 1,
    "position": 2,  # y and x, from -1 to 1
    "sides": 4,  # whether it touches the top, bottom, left and right
    "light": 2,
    "colour": 3,
    "deviation": 3,
    "filters": PLANES["filters"],
    "invariant": PLANES["invariant"],
    "ocltp": 45,
}
ROWS = {
    name: slice(end - size, end)
    for (name, size), end in zip(_SIZES.items(), accumulate(_SIZES.values()), strict=True)
}
"""Where each group of measurements lies in `Regions.table`."""
MEASUREMENTS = sum(_SIZES.values())

_LAB_ZERO, _LAB_UNIT = 128, np.array([[64], [16], [16]])
_OWN_PAIRS, _OPPOSING_PAIRS = [0, 4, 8], [1, 2, 3, 5, 6, 7]


class Regions(NamedTuple):
    table: Array  # float32 (MEASUREMENTS, N)
    pairs: Array  # int (2, E) the regions that touch, each pair once
    boundaries: Array  # float32 (E,) the mean gradient along their boundary

    @property
    def area(self) -> Array:
        """(N,) shares of the image."""
        return self.table[ROWS["area"].start]


def describe(pixels: Pixels, labels: Array) -> Regions:
    """Measure the regions of `labels`, which have the size of `pixels.lab`."""
    count = region_count(labels)
    areas = region_areas(labels)
    *parts, _ = np.split(means_from_totals(pixels.totals, labels), [*accumulate(PLANES.values())])
    means = dict(zip(PLANES, parts, strict=True))
    colour, squares = means["colour"], means["squares"]
    washed_out = np.count_nonzero(pixels.lab[..., 0] >= 250) / labels.size
    groups = {
        **means,
        "area": areas[None] / labels.size,
        "position": 2 * region_centroids(labels).T - 1,
        "sides": border_regions(labels),
        "light": np.repeat([[np.log(pixels.gain)], [washed_out]], count, axis=1),
        "colour": (colour - _LAB_ZERO) / _LAB_UNIT,
        "deviation": np.log1p(np.sqrt(np.maximum(squares - colour**2, 0))),
        "filters": np.log(means["filters"] + 0.25),
        "ocltp": np.sqrt(_patterns(pixels, labels)),
    }
    table = np.concatenate([groups[name] for name in ROWS], dtype=np.float32)

    sums = np.zeros((2, count, count), np.float32)
    _add_boundaries(labels, pixels.edges, sums[0], sums[1])
    pairs = np.array(np.divmod(np.flatnonzero(sums[0] > 0), count))
    length, gradient = sums[:, pairs[0], pairs[1]]
    return Regions(table, pairs, gradient / length)


def _patterns(pixels: Pixels, labels: Array) -> Array:
    """OC-LTP in RGB: 27 bins for the three own-channel pairs together, and 3 for each other."""
    histograms = texture_histograms(pixels.rgb, labels, bins=27).T.copy()
    opposing = histograms[:, _OPPOSING_PAIRS].reshape(3, 9, 6, -1).mean(axis=1) * 1.5
    return np.concatenate([histograms[:, _OWN_PAIRS].mean(axis=1), *opposing])


@kernel
def _add_boundaries(labels: Array, edges: Array, lengths: Array, gradients: Array) -> None:
    height, width = labels.shape
    for down in range(2):
        across = 1 - down
        for y in range(height - down):
            for x in range(width - across):
                one, other = labels[y, x], labels[y + down, x + across]
                if one != other:
                    first, second = min(one, other), max(one, other)
                    lengths[first, second] += 1
                    gradients[first, second] += max(edges[y, x], edges[y + down, x + across])
