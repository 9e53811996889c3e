"""The skeleton of a mask, pixel for pixel that of scikit-image's `skeletonize`.

That peels the object from two sides in turn (Zhang and Suen, 1984), and passes over the whole
picture for each layer. Here only the neighbours of a removed pixel are looked at again.
"""

import cv2
import numpy as np
from numpy import uint8, uint32, uint64

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.metrics.bits import Bits

# A neighbourhood has a bit for each set neighbour, clockwise from the top left.
_AROUND = np.array([(-1, -1), (-1, 0), (-1, 1), (0, 1), (1, 1), (1, 0), (1, -1), (0, -1)])
# The turns in which scikit-image removes a pixel of each neighbourhood, which differ a little from
# the paper's: the first, the second, or both.
_TURNS = np.zeros(256, uint8)
_TURNS[[3, 6, 11, 12, 14, 131, 134, 143, 159, 161, 194, 198, 207, 227, 231, 243]] = 1
_TURNS[[24, 26, 56, 62, 63, 96, 104, 108, 126, 176, 192, 224, 248, 249, 252]] = 2
_TURNS[
    [7, 10, 15, 28, 30, 31, 40, 60, 112, 120, 124, 130, 135, 160, 193, 195, 199, 225, 240, 241]
] = 3
_IDLE = 1  # a set pixel that is not in the queue


def skeleton(mask: Bits) -> Bits:
    pixels = mask.pixels()
    left, top, width, height = cv2.boundingRect(pixels)
    if not width:
        return mask
    box = pixels[top : top + height, left : left + width]
    states = cv2.copyMakeBorder(box, 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    weights = np.zeros((3, 3), np.float32)
    weights[*(_AROUND + 1).T] = 2 ** np.arange(8)
    codes = cv2.filter2D(states, -1, weights)
    queue, doomed = np.empty((2, box.size + 1), uint32)
    steps = (_AROUND @ (width + 2, 1)).astype(uint64)
    _peel(states.ravel(), codes.ravel(), steps, _TURNS, queue, doomed)
    box[:] = states[1:-1, 1:-1]
    return Bits.of(pixels)


@kernel
def _peel(
    states: Array, codes: Array, steps: Array, turns: Array, queue: Array, doomed: Array
) -> None:
    """A state is 0, `_IDLE` or queued. Lists grow by sums, since a branch would be mispredicted."""
    count = np.int64(0)
    for pixel in range(len(states)):
        if codes[pixel] != 255 and states[pixel]:
            states[pixel], queue[count] = _IDLE + 1, pixel
            count += 1
    turn = 1
    while count:
        kept = removed = uint64(0)
        for place in range(count):
            at = queue[place]
            when = turns[codes[at]]
            now, later = (when & turn) != 0, when == 3 - turn
            queue[kept] = doomed[removed] = at
            kept += uint64(later)
            removed += uint64(now)
            states[at] = _IDLE + later - now
        for place in range(removed):
            centre = uint64(doomed[place])
            for side in range(8):
                beside = centre + steps[side]
                codes[beside] &= uint8(255 - (1 << (side ^ 4)))
                is_idle = states[beside] == _IDLE
                queue[kept] = beside
                kept += uint64(is_idle)
                states[beside] += is_idle
        count, turn = np.int64(kept), 3 - turn
