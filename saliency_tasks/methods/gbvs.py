"""Graph-based visual saliency: where random walks between unlike places spend their time.

Harel, Koch and Perona, "Graph-Based Visual Saliency", NIPS 2006.

Both Markov chains are reversible, so their equilibria have closed forms and nothing is iterated.

Departures: dissimilarity is the absolute difference, which the paper offers beside the log ratio,
and the border is faded, both as in the authors' program. Colour is the two opponent axes of Lab.
The three scales are 192, 96 and 48 pixels long whatever the image's size.
"""

from functools import lru_cache

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Image, Map, fitted_shape, resize, shrink, to_map
from saliency_tasks.colour import to_lab
from saliency_tasks.kernel import reordering_kernel
from saliency_tasks.stage import Stage

_GRID_SIDE = 32
_FINEST_SIDE = 192
_SCALES = 3
_ACTIVATION_SIGMA = 0.15
_CONCENTRATION_SIGMA = 0.06
_BLUR_SIGMA = 0.02
_FADED_CELLS = 4
_GABOR_PERIOD = np.pi
_GABOR_SIGMAS = (2, 4)  # in pixels, across and along the stripes
_GABOR_MARGIN = 6
# Intensity, colour and orientation weigh the same, though they have 1, 2 and 4 maps.
_WEIGHTS = np.tile(np.array([1, 1 / 2, 1 / 2, 1 / 4, 1 / 4, 1 / 4, 1 / 4], np.float32), _SCALES)


def build(image: Stage) -> Stage:
    return Stage("gbvs", graph_saliency, (image,))


def graph_saliency(image: Image) -> Map:
    mass = concentrate(activate(_feature_maps(image)))
    combined = np.einsum("m,myx->yx", _WEIGHTS, mass) * np.outer(*map(_fade, mass.shape[1:]))
    blurred = cv2.GaussianBlur(combined, (0, 0), _BLUR_SIGMA * _GRID_SIDE)
    return to_map(resize(blurred, image.shape))


def activate(maps: Array) -> Array:
    """For float32 (M, H, W) maps, the equilibria of walks that favour near and unlike cells.

    The edges are symmetric, so a cell's share is the sum of its edges. It is not normalised.
    """
    degrees = np.empty((len(maps), maps[0].size), np.float32)
    rows, columns = _closeness(maps.shape[1:], _ACTIVATION_SIGMA)
    scratch = np.empty(maps[0].size, np.float32)
    _sum_edges(maps.reshape(degrees.shape), rows, columns, scratch, degrees)
    return degrees.reshape(maps.shape)


def concentrate(activation: Array) -> Array:
    """The equilibria of walks that favour near and active cells. Each sums to 1, or is all 0.

    Detailed balance holds for a cell's activation times the activation within its reach.
    """
    rows, columns = _closeness(activation.shape[1:], _CONCENTRATION_SIGMA)
    mass = activation * (rows @ activation @ columns)
    return mass / np.maximum(mass.sum(axis=(1, 2), keepdims=True), np.finfo(np.float32).tiny)


def _feature_maps(image: Image) -> Array:
    """float32 (21, H, W): L, a, b and four orientations, at each scale."""
    height, width = fitted_shape(image.shape, _GRID_SIDE)
    level = to_lab(shrink(image, _FINEST_SIDE))
    maps = []
    for _ in range(_SCALES):
        channels = cv2.split(level)
        for feature in (*channels, *_orientation_energy(channels[0])):
            maps.append(cv2.resize(feature, (width, height), interpolation=cv2.INTER_AREA))
        level = cv2.pyrDown(level)
    return np.array(maps, np.float32)


def _orientation_energy(grey: Array) -> list[Array]:
    """The magnitudes of complex Gabor responses at 0, 45, 90 and 135 degrees."""
    height, width = grey.shape
    margin = _GABOR_MARGIN
    rows, columns = (cv2.getOptimalDFTSize(side + 2 * margin) for side in grey.shape)
    borders = margin, rows - height - margin, margin, columns - width - margin
    padded = cv2.copyMakeBorder(grey, *borders, cv2.BORDER_REFLECT).astype(np.float32)
    spectrum = cv2.dft(padded - padded[0, 0], flags=cv2.DFT_COMPLEX_OUTPUT)
    responses = (cv2.idft(spectrum * gains) for gains in _gabor_gains(rows, columns))
    inside = np.s_[margin : margin + height, margin : margin + width, 0]
    return [abs(response.view(np.complex64))[inside] for response in responses]


@lru_cache(maxsize=48)
def _gabor_gains(rows: int, columns: int) -> Array:
    """float32 (4, rows, columns, 2): each filter's gain, for the real and the imaginary part."""
    angles = np.radians([0, 45, 90, 135])[:, None, None]
    down, right = np.fft.fftfreq(rows)[:, None], np.fft.fftfreq(columns)
    across = (right * np.cos(angles) + down * np.sin(angles) - 1 / _GABOR_PERIOD) * _GABOR_SIGMAS[0]
    along = (down * np.cos(angles) - right * np.sin(angles)) * _GABOR_SIGMAS[1]
    exponent = 2 * np.pi**2 * (across**2 + along**2)
    # Cutting off the tails keeps slow subnormal numbers out of the transforms.
    gains = np.where(exponent < 12, np.exp(-exponent), 0).astype(np.float32)
    return np.stack([gains, gains], axis=-1)


def _closeness(shape: tuple[int, ...], sigma: float) -> list[Array]:
    """The Gaussian of the distance between two cells, as one factor for each axis."""
    spread = sigma * sum(shape) / 2
    offsets = (np.subtract.outer(np.arange(side), np.arange(side)) / spread for side in shape)
    return [np.exp(-np.minimum(0.5 * offset**2, 30)).astype(np.float32) for offset in offsets]


def _fade(side: int) -> Array:
    from_border = np.minimum(np.arange(side), np.arange(side)[::-1]) + 1
    return np.minimum(from_border / (_FADED_CELLS + 1), 1).astype(np.float32)


@reordering_kernel
def _sum_edges(maps: Array, rows: Array, columns: Array, closeness: Array, degrees: Array) -> None:
    height, width = len(rows), len(columns)
    for cell in range(height * width):
        for y in range(height):
            line, factor = closeness[y * width :], rows[cell // width, y]
            for x in range(width):
                line[x] = factor * columns[cell % width, x]
        for m in range(len(maps)):
            own, total = maps[m, cell], np.float32(0)
            for other in range(height * width):
                total += closeness[other] * abs(maps[m, other] - own)
            degrees[m, cell] = total
