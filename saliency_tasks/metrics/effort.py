"""Human correction effort: about how many clicks would mend a binary map.

Qin et al., "Highly Accurate Dichotomous Image Segmentation", ECCV 2022.
"""

import cv2
import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.metrics.bits import Bits
from saliency_tasks.metrics.skeleton import skeleton

TOLERANCE = 5  # pixels: thinner faults along the outline are forgiven
POLYGON_ERROR = 2.0  # pixels
_CROSS = (1, 0)
_DIAMOND = tuple(range(TOLERANCE, -1, -1))


def with_skeleton(truth: Bits) -> tuple[Bits, Bits]:
    return truth, skeleton(truth)


def correction_effort(found: Bits, prepared: tuple[Bits, Bits]) -> float:
    truth, bones = prepared
    outside, unfound, hit = ~truth, ~found, found & truth
    core = (found | truth).eroded(_DIAMOND)
    spare = _beyond_tolerance(found & outside, core, outside)
    missed = _beyond_tolerance(truth & unfound, core, unfound) | (bones & unfound)
    return _clicks(spare, hit | missed) + _clicks(missed, ~(hit | spare | missed))


def _beyond_tolerance(faults: Bits, core: Bits, room: Bits) -> Bits:
    """The faults that a few steps through `room` lead to from those in the core."""
    reached = faults & core
    for _ in range(TOLERANCE):
        reached = reached.dilated(_CROSS) & room
    return reached & faults


def _clicks(faults: Bits, other_class: Bits) -> int:
    """Polygon corners where faults touch the other class, and a click for each other fault."""
    contours, tree = cv2.findContours(faults.pixels(), cv2.RETR_TREE, cv2.CHAIN_APPROX_NONE)
    if not contours:
        return 0
    points, lengths = np.concatenate(contours).reshape(-1, 2), np.array(list(map(len, contours)))
    touching = (other_class.dilated(_CROSS) & faults).words[1:].view(np.uint8)
    lines, ends = np.empty_like(points), np.zeros(len(points) + 1, np.int64)
    touched = np.zeros(len(contours), bool)
    count = _cut_into_lines(points, lengths, touching, lines, ends, touched)
    bounds = ends[: count + 1].tolist()
    corners = sum(
        len(cv2.approxPolyDP(lines[bounds[line] : bounds[line + 1]], POLYGON_ERROR, False))
        for line in range(count)
    )
    return corners + _count_untouched(tree[0], touched, np.zeros(len(contours), bool))


@kernel
def _cut_into_lines(
    points: Array, lengths: Array, touching: Array, lines: Array, ends: Array, touched: Array
) -> int:
    """Copy each run of touching points to `lines`, using a pixel once. Returns how many there are.

    A contour's last run goes on with its first if they meet, which the authors' code reverses.
    """
    count = size = start = 0
    for contour in range(len(lengths)):
        first_line, first_start, first_stop = count, -1, -1
        stop = start + lengths[contour]
        for at in range(start, stop):
            x, y = points[at, 0], points[at, 1]
            is_on = (touching[y, x >> 3] >> (x & 7)) & 1
            if is_on:
                touching[y, x >> 3] ^= 1 << (x & 7)
                if first_start < 0:
                    first_start = first_stop = at
                if first_stop == at:  # the first run is held back
                    first_stop += 1
                else:
                    lines[size, 0], lines[size, 1] = x, y
                    size += 1
            if (not is_on or at == stop - 1) and size > ends[count]:
                count += 1
                ends[count] = size
        start = stop
        if first_start >= 0:
            touched[contour] = True
            meets = count > first_line
            for axis in range(2):
                meets = meets and abs(lines[size - 1, axis] - points[first_start, axis]) <= 1
            for step in range(first_stop - first_start):
                at = first_stop - 1 - step if meets else first_start + step
                lines[size, 0], lines[size, 1] = points[at, 0], points[at, 1]
                size += 1
            count += not meets
            ends[count] = size
    return count


@kernel
def _count_untouched(tree: Array, touched: Array, is_hole: Array) -> int:
    """A region is an outer contour with its holes. OpenCV lists a contour after its parent."""
    for contour in range(len(tree)):
        parent = tree[contour, 3]
        if parent >= 0 and not is_hole[parent]:
            is_hole[contour] = True
            touched[parent] |= touched[contour]
    count = 0
    for contour in range(len(tree)):
        count += not (is_hole[contour] or touched[contour])
    return count
