"""Context-aware saliency: patches unlike even their most similar ones, and what lies near them.

Goferman, Zelnik-Manor and Tal, "Context-Aware Saliency Detection", CVPR 2010.

Departures: patches are compared by their low spatial frequencies, and the rest of two patches is
taken to be uncorrelated; sharp, exactly repeated patterns need a higher `detail`. Colour distance
is the root mean square over a patch, with L's range as 1. The optional face detector is left out.
"""

from functools import cache
from typing import Annotated, NamedTuple

import cv2
import numpy as np
from annotated_types import Ge, Le
from numpy.lib.stride_tricks import sliding_window_view

from saliency_tasks.arrays import Array, Image, Map, resize, shrink, to_map
from saliency_tasks.colour import to_lab
from saliency_tasks.kernel import reordering_kernel
from saliency_tasks.stage import Stage

_SIDE = 250
_SCALES = (1, 0.8, 0.5, 0.3)
_SMALLEST_SCALE = 0.2
_PATCH = 7
_STEP = 4
_NEIGHBOURS = 64
_POSITION_WEIGHT = 3
_ATTENDED = 0.8
_BLOCK = 64  # patches whose distances to all others stay in the processor's cache


class Patches(NamedTuple):
    """One column per patch, all float32."""

    spectra: Array  # (D, N): the low frequencies
    energy: Array  # (N,): the squared norm, over all frequencies
    places: Array  # (2, N): row and column, in units of the long side


def build(image: Stage, *, detail: Annotated[int, Ge(0), Le(12)] = 3) -> Stage:
    """`detail` is the highest frequency by which patches are compared. At 12 nothing is lost."""
    return Stage("ca", context_saliency, (image,), {"detail": detail})


def context_saliency(image: Image, *, detail: int) -> Map:
    lab = to_lab(shrink(image, _SIDE))
    centred = lab.astype(np.float32) - np.array(cv2.mean(lab)[:3], np.float32).round()
    centred *= np.array([1 / 255, 1 / 100, 1 / 100], np.float32) / _PATCH

    @cache
    def patches_at(scale: float) -> tuple[Patches, tuple[int, int]]:
        return _patches(shrink(centred, max(1, round(scale * max(lab.shape[:2])))), detail)

    total = np.zeros(lab.shape[:2], np.float32)
    for scale in _SCALES:
        own, grid = patches_at(scale)
        coarser = sorted({max(scale / factor, _SMALLEST_SCALE) for factor in (2, 4)})
        pool = Patches(*map(np.hstack, zip(own, *(patches_at(s)[0] for s in coarser), strict=True)))
        distinctness = 1 - np.exp(-nearest_dissimilarity(own, pool, _NEIGHBOURS))
        total += _near_attention(to_map(resize(distinctness.reshape(grid), lab.shape)))
    return to_map(resize(total, image.shape))


def nearest_dissimilarity(own: Patches, pool: Patches, count: int) -> Array:
    """Each patch's mean of colour distance / (1 + 3 distance apart) to its `count` nearest.

    `pool` starts with the patches of `own`, and a patch is not its own neighbour.
    """
    means = np.zeros(len(own.energy), np.float32)
    count = min(count, len(pool.energy) - 1)
    for start in range(0, len(means), _BLOCK):
        block = slice(start, start + _BLOCK)
        products = own.spectra[:, block].T @ pool.spectra
        _dissimilarities(products, start, pool.energy, pool.places)
        _mean_of_smallest(products, count, means[block])
    return means


def _patches(lab: Array, detail: int) -> tuple[Patches, tuple[int, int]]:
    """Half-overlapping patches, and the shape of their grid."""
    height, width = lab.shape[:2]
    grid = -(-height // _STEP), -(-width // _STEP)
    before, after = _PATCH // 2 - 1, _PATCH // 2 + 1
    padded = cv2.copyMakeBorder(lab, before, after, before, after, cv2.BORDER_REFLECT)
    windows = sliding_window_view(padded, (_PATCH, _PATCH, 3))[:height:_STEP, :width:_STEP]
    pixels = windows.reshape(grid[0] * grid[1], -1)
    places = (np.indices(grid).reshape(2, -1) * _STEP + 1.5) / max(height, width)
    energy = np.einsum("nd,nd->n", pixels, pixels)
    return Patches(_cosine_basis(detail) @ pixels.T, energy, places.astype(np.float32)), grid


@cache
def _cosine_basis(detail: int) -> Array:
    """Orthonormal rows over a patch's values, for the frequencies with u + v <= `detail`."""
    steps = np.arange(_PATCH)
    waves = np.cos(np.outer(steps, steps + 0.5) * np.pi / _PATCH)
    waves /= np.linalg.norm(waves, axis=1, keepdims=True)
    low = np.add.outer(steps, steps).ravel() <= detail
    return np.kron(np.kron(waves, waves)[low], np.eye(3)).astype(np.float32)


def _near_attention(saliency: Map) -> Array:
    """Weigh a map by closeness to its most salient pixels."""
    unattended = (saliency <= _ATTENDED * 255).view(np.uint8)
    distance = cv2.distanceTransform(unattended, cv2.DIST_L2, cv2.DIST_MASK_5)
    return saliency * (1 - distance / max(distance.max(), 1))


@reordering_kernel
def _dissimilarities(products: Array, start: int, energy: Array, places: Array) -> None:
    """Turn inner products with the patches from `start` onwards into dissimilarities."""
    for row in range(len(products)):
        own = start + row
        own_energy, y, x = energy[own], places[0, own], places[1, own]
        for other in range(len(energy)):
            colour = own_energy + energy[other] - np.float32(2) * products[row, other]
            down, right = places[0, other] - y, places[1, other] - x
            apart = np.float32(_POSITION_WEIGHT) * np.sqrt(down * down + right * right)
            products[row, other] = np.sqrt(max(colour, np.float32(0))) / (np.float32(1) + apart)
        products[row, own] = np.inf


@reordering_kernel
def _mean_of_smallest(rows: Array, count: int, means: Array) -> None:
    """The mean of each row's `count` smallest values, without sorting.

    It is the maximum over t of t - sum(max(t - value, 0)) / count. That is flat around the t with
    `count` values below it, so a few steps of bisection, each one vectorised pass, are enough.
    """
    slack = count // 8 if rows.shape[1] > 4 * count else 0  # the largest values lie far apart
    limit = np.float32(0.1)
    for row in range(len(rows) if count else 0):
        low, high = np.float32(0), np.float32(np.inf)
        for _ in range(16):
            below, shortfall = _below(rows[row], limit)
            means[row] = max(means[row], limit - shortfall / count)
            if abs(below - count) <= slack:
                break
            low, high = (limit, high) if below < count else (low, limit)
            limit = min(np.float32(1.5) * limit, np.float32(0.5) * (low + high))
        else:
            limit = np.float32(0.1)


@reordering_kernel
def _below(values: Array, limit: np.float32) -> tuple[np.float32, np.float32]:
    """How many values lie below `limit`, and by how much in all."""
    count, shortfall = np.float32(0), np.float32(0)
    for i in range(len(values)):
        count += np.float32(values[i] < limit)
        shortfall += limit - min(values[i], limit)
    return count, shortfall
