"""From pixels to one value per region, and back."""

import numpy as np

from saliency_tasks.arrays import Array, Map, to_map
from saliency_tasks.kernel import kernel


def read_only(array: Array) -> Array:
    """A contiguous, read-only view, so that fresh and stored arrays share one compiled kernel."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view


def region_count(labels: Array) -> int:
    return int(labels.max()) + 1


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
    channels = values.reshape(labels.size, -1)
    sums = np.zeros((region_count(labels), channels.shape[1]))
    _add_values(read_only(labels.ravel()), read_only(channels), sums)
    return (sums / region_areas(labels)[:, None]).reshape(-1, *values.shape[2:])


def paint(labels: Array, values: Array) -> Array:
    """Give each pixel its region's value: (n, ...) values become (H, W, ...)."""
    return values.take(labels, axis=0)


def paint_map(labels: Array, saliency: Array) -> Map:
    """The map of (n,) saliencies, stretched over 0..255."""
    return paint(labels, to_map(saliency))


def _moments(labels: Array) -> Array:
    moments = np.zeros((region_count(labels), 3), np.int64)
    _add_moments(read_only(labels), moments)
    return moments


@kernel
def _add_moments(labels: Array, moments: Array) -> None:
    for y in range(labels.shape[0]):
        for x in range(labels.shape[1]):
            label = labels[y, x]
            moments[label, 0] += 1
            moments[label, 1] += y
            moments[label, 2] += x


@kernel
def _add_values(labels: Array, values: Array, sums: Array) -> None:
    for pixel in range(len(labels)):
        for channel in range(values.shape[1]):
            sums[labels[pixel], channel] += values[pixel, channel]
