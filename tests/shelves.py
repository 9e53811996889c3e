"""Shelves of numbered results, whose values follow from their keys."""

import numpy as np

from storage.cache import Pack, load_index

SHELF = "stage-" + "0" * 20


def keys(numbers):
    return np.array([number.to_bytes(16, "little") for number in numbers], "S16")


def expected(numbers):
    return {number: [number] * (1 + number % 4) for number in numbers}


def put(shelf, numbers, part=""):
    arrays = list(map(np.array, expected(numbers).values()))
    return shelf.write(Pack.of(keys(numbers), arrays), part)


def contents(shelf, parts=("",)):
    """All that can be read from a shelf, by number."""
    index = load_index(shelf, parts, may_write=False)
    return {
        int.from_bytes(index.keys[place], "little"): pack[row].tolist()
        for places, pack, rows in index.read(index.keys)
        for place, row in zip(places, rows, strict=True)
    }
