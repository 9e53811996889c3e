"""What a false alarm costs in the weighted F-measure: 1 beside the object, rising to 2 far away.

At 16 bits the cost is 2 from `_FAR` pixels on. So the exact distance to the object is only needed
up to there, where a plain search in vector registers beats a general distance transform.
"""

import numpy as np
from numpy import uint16

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel

COST_ONE = 2**15 - 1
_HALVING_DISTANCE = 5
_FAR = 16 * _HALVING_DISTANCE
_BLOCK = 128  # pixels of a row that are searched together
_STRIDE = 8  # columns searched on each side between checks for the end; it must divide _FAR

_DISTANCES = np.sqrt(np.arange(_FAR**2 + 1, dtype=np.float32))
_DISCOUNTS = np.exp(_DISTANCES * np.float32(-np.log(2) / _HALVING_DISTANCE))
_COST_BY_SQUARE = (2 * COST_ONE + 0.5 - COST_ONE * _DISCOUNTS).astype(uint16)
_COST_BY_SQUARE[0] = 0


def false_alarm_cost(inside: Array) -> Array:
    """From uint8 (H, W) of 0 and 1: uint16 costs in units of 1 / `COST_ONE`, 0 on the object."""
    cost = np.empty(inside.shape, uint16)
    above, below = np.full((2, inside.shape[1]), _FAR, uint16)
    squares = np.full(inside.shape[1] + 2 * _FAR + _BLOCK, _FAR**2, uint16)
    _fill_costs(inside, above, below, squares, np.empty(_BLOCK, uint16), _COST_BY_SQUARE, cost)
    return cost


@kernel
def _fill_costs(
    inside: Array,
    above: Array,
    below: Array,
    squares: Array,
    least: Array,
    table: Array,
    cost: Array,
) -> None:
    """Find the distance to the object in each column, downwards and upwards, then along the rows.

    `squares` holds one row's squared column distances, between margins that are far from it all.
    """
    height, width = inside.shape
    for y in range(height):
        for x in range(width):
            further = min(uint16(above[x] + 1), uint16(_FAR))
            cost[y, x] = above[x] = uint16(further * uint16(inside[y, x] ^ 1))
    row = squares[_FAR:]
    for y in range(height - 1, -1, -1):
        for x in range(width):
            below[x] = distance = min(cost[y, x], uint16(below[x] + 1))
            row[x] = distance * distance
        for start in range(0, width, _BLOCK):
            _search(squares[start:], least, table, cost[y, start : start + _BLOCK])


@kernel
def _search(squares: Array, least: Array, table: Array, block: Array) -> None:
    """The costs of one block of a row, whose `squares` start `_FAR` pixels before it."""
    nearest, farthest = uint16(_FAR**2), uint16(0)
    for x in range(_BLOCK + 2 * _FAR):
        nearest = min(nearest, squares[x])
    for x in range(_BLOCK):
        least[x] = squares[_FAR + x]
        farthest = max(farthest, least[x])
    if nearest == farthest:  # as when the block is all on the object, or all far from it
        cost = table[nearest]
        for x in range(len(block)):
            block[x] = cost
        return
    offset = 1
    while nearest + offset * offset < farthest:
        farthest = uint16(0)
        left, right = squares[_FAR - offset - (_STRIDE - 1) :], squares[_FAR + offset :]
        for x in range(_BLOCK):
            best = least[x]
            for step in range(_STRIDE):
                aside = min(left[x + (_STRIDE - 1 - step)], right[x + step])
                best = min(best, uint16(aside + (offset + step) * (offset + step)))
            least[x] = best
            farthest = max(farthest, best)
        offset += _STRIDE
    for x in range(len(block)):
        block[x] = table[least[x]]
