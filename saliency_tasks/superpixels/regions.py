"""From pixels to one value per region, and back."""

import numpy as np

from saliency_tasks.arrays import Array, Map, read_only, to_map
from saliency_tasks.kernel import kernel


def region_count(labels: Array) -> int:
    return int(labels.max()) + 1


def run_starts(labels: Array) -> Array:
    """The flat index at which each horizontal run of one label starts, and lastly the size."""
    starts = np.empty(labels.size + 1, np.int32)
    return starts[: _find_runs(read_only(labels), starts) + 1]


def region_areas(labels: Array) -> Array:
    """Pixels per region, as int64 (n,)."""
    return _moments(labels)[:, 0]


def region_centroids(labels: Array) -> Array:
    """Each region's mean (y, x) as shares of the height and width: float64 (n, 2) in (0, 1)."""
    moments = _moments(labels)
    return (moments[:, 1:] / moments[:, :1] + 0.5) / labels.shape


def region_means(labels: Array, values: Array) -> Array:
    """The mean of (H, W) or (H, W, C) values in each region, as float64 (n,) or (n, C)."""
    if values.shape[:2] != labels.shape:
        raise ValueError(f"values of shape {values.shape} do not fit labels of {labels.shape}")
    planes = values.reshape(labels.size, -1).T
    sums = np.zeros((region_count(labels), len(planes)))
    _add_values(read_only(labels.ravel()), read_only(planes), sums)
    return (sums / region_areas(labels)[:, None]).reshape(-1, *values.shape[2:])


def stretch(values: Array) -> Array:
    """Scale (..., n) values to [0, 1] along their last axis. Equal values become 0."""
    raised = values - values.min(axis=-1, keepdims=True)
    return raised / np.maximum(raised.max(axis=-1, keepdims=True), 1e-6)


def paint(labels: Array, values: Array) -> Array:
    """Give each pixel its region's value: (n, ...) values become (H, W, ...)."""
    return values.take(labels, axis=0)


def paint_map(labels: Array, saliency: Array) -> Map:
    """The map of (n,) saliencies, stretched over 0..255."""
    return paint(labels, to_map(saliency))


def _moments(labels: Array) -> Array:
    labels = read_only(labels)
    moments = np.zeros((region_count(labels), 3), np.int64)
    _add_moments(labels, run_starts(labels), moments)
    return moments


@kernel
def _find_runs(labels: Array, starts: Array) -> np.uint64:
    height, width = labels.shape
    runs = np.uint64(0)
    for y in range(height):
        previous = -1
        for x in range(width):
            # Always written and only sometimes kept: a branch here would be mispredicted.
            starts[runs] = y * width + x
            runs += np.uint64(labels[y, x] != previous)
            previous = labels[y, x]
    starts[runs] = labels.size
    return runs


@kernel
def _add_moments(labels: Array, starts: Array, moments: Array) -> None:
    width, y = labels.shape[1], 0
    for run in range(len(starts) - 1):
        x, length = starts[run] - y * width, starts[run + 1] - starts[run]
        label = labels[y, x]
        moments[label, 0] += length
        moments[label, 1] += length * y
        moments[label, 2] += length * x + length * (length - 1) // 2
        y += x + length == width


@kernel
def _add_values(labels: Array, planes: Array, sums: Array) -> None:
    # Four distant pixels at a time: neighbours add to the same sum, which stalls the processor.
    quarter = (len(labels) + 3) // 4
    for channel in range(len(planes)):
        for first in range(quarter):
            for lane in range(4):
                pixel = np.uint64(first + lane * quarter)
                if pixel < np.uint64(len(labels)):
                    sums[labels[pixel], channel] += planes[channel, pixel]
