"""Nested layers of regions, each free of structure below a scale (Yan et al., CVPR 2013)."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.kernel import kernel
from saliency_tasks.superpixels import paint, region_areas, region_count, region_means
from saliency_tasks.superpixels.forest import find_root, number_sets, singletons


class Layer(NamedTuple):
    labels: Array  # uint16 (H, W)
    areas: Array  # (n,)
    colours: Array  # (n, 3): the regions' means
    neighbours: Array  # uint16 (pairs, 2): each pair of touching regions once
    holders: Array  # for each region of the layer below, the one here that holds it


def merge_by_scale(labels: Array, colours: Array, scales: Iterable[int]) -> Iterator[Layer]:
    """One layer for each of the rising `scales`, grown from the regions of `labels`.

    A region's scale is the side of the largest square inside it. One whose scale is too small
    joins the neighbour that is nearest in mean colour, until none is left.
    """
    layer = Layer(
        labels,
        region_areas(labels).astype(np.float64),
        region_means(labels, colours),
        touching_pairs(labels),
        np.empty(0, np.uint16),
    )
    for scale in scales:
        side = min(scale, *labels.shape)
        layer = layer._replace(holders=np.arange(len(layer.areas), dtype=np.uint16))
        while not (large := holds_square(layer.labels, side)).all():
            layer = _merged(layer, _groups(layer, large))
        yield layer


def holds_square(labels: Array, side: int) -> Array:
    """Which regions contain a square of `side` pixels, as bool (n,)."""
    found = np.zeros(region_count(labels), bool)
    _mark_squares(labels, side, np.zeros(labels.shape[1], np.uint16), found)
    return found


def touching_pairs(labels: Array) -> Array:
    """The regions that share a pixel edge, as uint16 (pairs, 2), each pair once."""
    keys = np.empty(2 * labels.size, np.uint32)
    return _distinct(keys[: _list_borders(labels, keys)])


def _regrouped(neighbours: Array, groups: Array) -> Array:
    """The pairs of `groups` that the touching pairs of regions lead to."""
    keys = np.empty(len(neighbours), np.uint32)
    return _distinct(keys[: _list_group_borders(neighbours, groups, keys)])


def _distinct(keys: Array) -> Array:
    """Each pair once, from their keys. `np.unique` is several times slower."""
    keys.sort()
    return keys[: _drop_repeats(keys)].view(np.uint16).reshape(-1, 2)


def _groups(layer: Layer, large: Array) -> Array:
    """One round of merging, smallest regions first: each region's new number."""
    count = len(large)
    nearest, parents = singletons(count), singletons(count)
    _find_nearest(layer.neighbours, layer.colours, np.full(count, np.inf), nearest)
    # Unique keys, since only the unstable sort is fast and its ties vary with the processor.
    order = np.argsort(layer.areas * count + parents).astype(np.uint32)
    _join_nearest(order, nearest, large.copy(), parents)
    return number_sets(parents)


def _merged(layer: Layer, groups: Array) -> Layer:
    areas = np.bincount(groups, layer.areas)
    sums = [np.bincount(groups, channel * layer.areas) for channel in layer.colours.T]
    return Layer(
        paint(layer.labels, groups),
        areas,
        np.stack(sums, axis=1) / areas[:, None],
        _regrouped(layer.neighbours, groups),
        groups.take(layer.holders),
    )


@kernel
def _mark_squares(labels: Array, side: int, heights: Array, found: Array) -> None:
    for y in range(len(labels)):
        row, above = labels[y], labels[max(y - 1, 0)]
        for x in range(len(row)):
            heights[x] = heights[x] * (row[x] == above[x]) + 1
        # A square covers `side` columns, so looking at every `side`-th column misses none.
        for probe in range(side - 1, len(row), side):
            label = row[probe]
            if (heights[probe] < side) | found[label]:
                continue
            first, end = probe, probe + 1
            while first > 0 and row[first - 1] == label and heights[first - 1] >= side:
                first -= 1
            while end < len(row) and row[end] == label and heights[end] >= side:
                end += 1
            found[label] = end - first >= side


@kernel
def _pair_key(one: int, other: int) -> int:
    return max(one, other) << 16 | min(one, other)


@kernel
def _list_borders(labels: Array, keys: Array) -> int:
    height, width = labels.shape
    count = 0
    for y in range(height):
        row, below = labels[y], labels[min(y + 1, height - 1)]
        for x in range(width):
            # Always write and advance by the comparison: a branch here cannot be predicted.
            for other in (row[min(x + 1, width - 1)], below[x]):
                keys[count] = _pair_key(row[x], other)
                count += row[x] != other
    return count


@kernel
def _list_group_borders(pairs: Array, groups: Array, keys: Array) -> int:
    count = 0
    for pair in range(len(pairs)):
        one, other = groups[pairs[pair, 0]], groups[pairs[pair, 1]]
        keys[count] = _pair_key(one, other)
        count += one != other
    return count


@kernel
def _drop_repeats(keys: Array) -> int:
    count, previous = 0, -1
    for key in keys:
        keys[count] = key
        count += key != previous
        previous = key
    return count


@kernel
def _find_nearest(neighbours: Array, colours: Array, least: Array, nearest: Array) -> None:
    for pair in range(len(neighbours)):
        one, other = neighbours[pair, 0], neighbours[pair, 1]
        distance = 0.0
        for channel in range(3):
            distance += (colours[one, channel] - colours[other, channel]) ** 2
        if distance < least[one]:
            least[one], nearest[one] = distance, other
        if distance < least[other]:
            least[other], nearest[other] = distance, one


@kernel
def _join_nearest(order: Array, nearest: Array, stays: Array, parents: Array) -> None:
    for region in order:
        if not stays[region]:
            parents[find_root(parents, region)] = find_root(parents, nearest[region])
            # It has grown, and may be large enough now: the next round measures it again.
            stays[nearest[region]] = True
