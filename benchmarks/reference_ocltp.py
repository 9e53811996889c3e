"""OC-LTP from scikit-image's SLICO, OpenCV's colour spaces and vectorised NumPy.

It is the peer in the benchmark, and its parts are the references in the tests.
"""

import cv2
import numpy as np

from benchmarks.timing import reference_slico

BINS = 75
ANGLES = 2 * np.pi * np.arange(5) / 5
OFFSETS = np.rint([-np.sin(ANGLES), np.cos(ANGLES)]).astype(int).T


def detect(image: np.ndarray) -> np.ndarray:
    """The float (H, W) map in [0, 1] of an RGB uint8 image, with the default parameters."""
    labels = reference_slico(image)
    spaces = [
        image,
        cv2.cvtColor(image, cv2.COLOR_RGB2HLS_FULL),
        cv2.cvtColor(image, cv2.COLOR_RGB2Luv),
        255 - image,
    ]
    return saliency(labels, [np.moveaxis(space, -1, 0) for space in spaces])


def saliency(labels: np.ndarray, spaces: list[np.ndarray]) -> np.ndarray:
    """The map for given superpixels and uint8 (3, H, W) colour spaces."""
    height, width = labels.shape
    areas = np.bincount(labels.ravel())
    box = labels[height // 4 : height - height // 4, width // 4 : width - width // 4]
    excess = np.bincount(box.ravel(), minlength=len(areas)) / box.size - areas / labels.size

    def embed(points: np.ndarray) -> np.ndarray:
        axis = first_axis(points)
        return stretch(-axis if axis @ excess < 0 else axis)

    maps = [
        stretch(np.sum([embed(pair) for pair in histograms(codes(planes), labels, BINS)], axis=0))
        for planes in spaces
    ]
    y, x = (np.bincount(labels.ravel(), grid.ravel()) / areas for grid in np.indices(labels.shape))
    squared_radii = ((y + 0.5) / height - 0.5) ** 2 + ((x + 0.5) / width - 0.5) ** 2
    return embed((np.array(maps) * np.exp(-6.67 * squared_radii)).T)[labels]


def codes(planes: np.ndarray) -> np.ndarray:
    """The uint8 (9, H, W) ternary codes of (3, H, W) planes."""
    height, width = planes.shape[1:]
    padded = np.pad(planes, ((0, 0), (1, 1), (1, 1)), mode="edge").astype(np.int16)
    centres = padded[:, None, 1:-1, 1:-1]
    threshold = np.maximum((centres + 9) // 10, 1)
    low, high = centres - threshold, centres + threshold
    result = np.zeros((3, 3, height, width), np.uint8)
    for dy, dx in OFFSETS[::-1]:
        neighbours = padded[:, 1 + dy : 1 + dy + height, 1 + dx : 1 + dx + width]
        result *= 3
        result += (neighbours > low).view(np.uint8)
        result += (neighbours >= high).view(np.uint8)
    return result.reshape(9, height, width)


def histograms(pair_codes: np.ndarray, labels: np.ndarray, bins: int) -> np.ndarray:
    """The (9, n, bins) share of each superpixel's codes in each bin."""
    first_bins = labels.ravel().astype(np.intp) * bins
    size = first_bins.max() + bins
    binned = pair_codes.reshape(9, -1) * np.uint16(bins) // 243
    counts = np.reshape(
        [np.bincount(first_bins + pair, minlength=size) for pair in binned], (9, -1, bins)
    )
    return counts / counts[0].sum(axis=1, keepdims=True)


def first_axis(points: np.ndarray) -> np.ndarray:
    """FastMap of (n, features) points to one dimension."""
    a = points[np.square(points - points[0]).sum(axis=1).argmax()]
    b = points[np.square(points - a).sum(axis=1).argmax()]
    return (points - a) @ (b - a) / (np.linalg.norm(b - a) or 1)


def stretch(values: np.ndarray) -> np.ndarray:
    return (values - values.min()) / (np.ptp(values) or 1)
