"""An image reduced to its frequent colours (Cheng et al., CVPR 2011, section 3.1)."""

from typing import NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image
from saliency_tasks.kernel import kernel

LEVELS = 12
COVERAGE = 0.95
FEWEST_COLOURS = 10  # or an object below 5% of a plain image would vanish
MOST_COLOURS = 256


class Palette(NamedTuple):
    indices: Array  # uint8 (H, W): each pixel's colour
    counts: Array  # (K,): pixels of each colour
    distances: Array  # float32 (K, K): between the colours, in CIE Lab


def find_palette(image: Image) -> Palette:
    """Quantise RGB to 12 levels, keep the bins that cover 95%, and give the rest to the nearest."""
    bins = np.empty(image.shape[:2], np.uint16)
    totals = np.zeros((LEVELS**3, 4), np.int64)
    _fill_bins(image.flatten(), bins.ravel(), totals)

    used = np.flatnonzero(totals[:, 3])
    used = used[np.argsort(-totals[used, 3], kind="stable")]
    needed = int(np.searchsorted(totals[used, 3].cumsum(), COVERAGE * bins.size)) + 1
    kept = min(max(needed, FEWEST_COLOURS), MOST_COLOURS, len(used))

    cells = np.array(np.unravel_index(used, (LEVELS,) * 3), np.float32).T
    nearest = _squared_distances(cells, cells[:kept]).argmin(axis=1)
    colour_of_bin = np.zeros(LEVELS**3, np.uint8)
    colour_of_bin[used] = nearest

    *sums, counts = (np.bincount(nearest, column) for column in totals[used].T)
    rgb = (np.stack(sums, axis=1) / (255 * counts[:, None])).astype(np.float32)
    lab = cv2.cvtColor(rgb[None], cv2.COLOR_RGB2Lab)[0]
    return Palette(colour_of_bin.take(bins), counts, np.sqrt(_squared_distances(lab, lab)))


def smooth_over_colours(values: Array, distances: Array, share: float, weights: Array) -> Array:
    """Average each colour's value over the nearest `share` of the palette (the paper's eq. 4).

    A neighbour counts for its entry in `weights`, times the sum of the neighbours' distances less
    its own distance.
    """
    neighbours = max(2, round(share * len(values)))
    nearest = np.argsort(distances, axis=1, kind="stable")[:, :neighbours]
    spans = np.take_along_axis(distances, nearest, axis=1)
    # The small term gives a lone colour some weight.
    votes = (spans.sum(axis=1, keepdims=True) - spans + 1e-6) * weights[nearest]
    return (votes * values[nearest]).sum(axis=1) / votes.sum(axis=1)


def _squared_distances(these: Array, those: Array) -> Array:
    squares = [np.subtract.outer(a, b) ** 2 for a, b in zip(these.T, those.T, strict=True)]
    return squares[0] + squares[1] + squares[2]


@kernel
def _fill_bins(rgb: Array, bins: Array, totals: Array) -> None:
    """Each pixel's bin, and each bin's sums of red, green and blue and its count."""
    for pixel in range(len(bins)):
        red, green, blue = rgb[3 * pixel], rgb[3 * pixel + 1], rgb[3 * pixel + 2]
        cell = ((red * LEVELS >> 8) * LEVELS + (green * LEVELS >> 8)) * LEVELS
        cell += blue * LEVELS >> 8
        bins[pixel] = cell
        totals[cell, 0] += red
        totals[cell, 1] += green
        totals[cell, 2] += blue
        totals[cell, 3] += 1
