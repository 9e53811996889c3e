"""All that scoring needs to know of a mask, worked out once for every method and light."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import ArrayLike

from saliency_tasks.arrays import Array, Mask, as_plane
from saliency_tasks.kernel import kernel
from saliency_tasks.metrics.cost import COST_ONE, false_alarm_cost

REACH = 3
"""The radius of the blur in the weighted F-measure."""

# Every step that can lead from within the blur's reach to the nearest object pixel. Among equally
# long steps the leftmost and then the topmost comes first, as in SciPy's distance transform.
_STEPS = np.array(
    sorted(
        ((dy, dx) for dy in range(-REACH - 1, REACH + 2) for dx in range(-REACH - 1, REACH + 2)),
        key=lambda step: (step[0] ** 2 + step[1] ** 2, step[1], step[0]),
    )
)


@dataclass(frozen=True, eq=False)
class PreparedMask:
    """A mask, in about two bytes a pixel.

    Attributes:
        cost: uint16 (H, W). 0 on the object; elsewhere what a false alarm costs in the weighted
            F-measure, from 1 beside the object to 2 far from it, in units of 1 / `COST_ONE`.
        total_cost: The sum of `cost`.
        split: The first row and column past the object's centroid.
        box: The object's left, top, width and height.
        halo: int32 (2, n). The pixels within `REACH` of the object, and the object pixel nearest
            to each, as flat indices into the box grown by `REACH` on every side.
    """

    cost: Array
    total_cost: int
    split: tuple[int, int]
    box: tuple[int, int, int, int]
    halo: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return self.cost.shape

    @property
    def inside(self) -> Mask:
        return self.cost == 0

    @property
    def nbytes(self) -> int:
        return self.cost.nbytes + self.halo.nbytes


def prepare_mask(mask: ArrayLike) -> PreparedMask:
    """Prepare an (H, W) mask for `evaluate`: booleans, 0/1, or grey levels as for `score`."""
    mask = as_mask(mask)
    # A plain view would not give 0 and 1, since the booleans of a 1-bit picture may hold 255.
    inside = np.ascontiguousarray(mask != 0).view(np.uint8)
    left, top, width, height = cv2.boundingRect(inside)
    if not width:
        far = np.full(mask.shape, 2 * COST_ONE, np.uint16)
        no_halo = np.empty((2, 0), np.int32)
        return PreparedMask(far, 2 * COST_ONE * far.size, (0, 0), (0, 0, 0, 0), no_halo)
    cost = false_alarm_cost(inside)
    tight = inside[top : top + height, left : left + width]
    split = _centroid(tight, top, axis=1) + 1, _centroid(tight, left, axis=0) + 1
    halo = _halo(tight, top, left, mask.shape)
    return PreparedMask(cost, int(cv2.sumElems(cost)[0]), split, (left, top, width, height), halo)


def as_mask(mask: ArrayLike) -> Mask:
    """Check a caller's mask, and threshold it."""
    plane = as_plane(mask, "the mask")
    if plane.dtype == bool:
        return plane
    if plane.dtype.kind not in "uif":
        raise ValueError(f"the mask must hold numbers or booleans, not {plane.dtype}")
    low, high = plane.min(), plane.max()
    if not 0 <= low <= high <= (65535 if plane.dtype.type is np.uint16 else 255):
        raise ValueError(f"the mask must lie in [0, 1] or [0, 255], but spans {low} to {high}")
    if high <= 1:
        return plane > 128 / 255
    if high <= 128 and not ((plane > 0) & (plane < high)).any():
        raise ValueError(f"the mask holds only {high} and 0, so it reads as empty: pass `mask > 0`")
    return plane > (128 if high <= 255 else 128 * 257)


def _centroid(tight: Array, start: int, *, axis: int) -> int:
    counts = cv2.reduce(tight, axis, cv2.REDUCE_SUM, dtype=cv2.CV_32S).ravel()
    return round(int(counts @ np.arange(start, start + len(counts))) / int(counts.sum()))


def _halo(tight: Array, top: int, left: int, shape: tuple[int, ...]) -> Array:
    grown = cv2.copyMakeBorder(tight, REACH, REACH, REACH, REACH, cv2.BORDER_CONSTANT)
    near = cv2.dilate(grown, np.ones((2 * REACH + 1,) * 2, np.uint8)) - grown
    # The blur sees no error beyond the image's edges.
    near[: max(REACH - top, 0)] = near[shape[0] - top + REACH :] = 0
    near[:, : max(REACH - left, 0)] = near[:, shape[1] - left + REACH :] = 0
    halo = np.empty((2, cv2.countNonZero(near)), np.int32)
    halo[0] = np.flatnonzero(near.view(bool))
    _find_nearest(grown, _STEPS, halo)
    return halo


@kernel
def _find_nearest(inside: Array, steps: Array, halo: Array) -> None:
    height, width = inside.shape
    for index in range(halo.shape[1]):
        row, column = halo[0, index] // width, halo[0, index] % width
        for step in range(steps.shape[0]):
            y, x = row + steps[step, 0], column + steps[step, 1]
            if 0 <= y < height and 0 <= x < width and inside[y, x]:
                halo[1, index] = y * width + x
                break
