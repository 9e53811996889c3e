"""Binary pictures at one bit a pixel, so that morphology takes 64 pixels at a step.

Pixel x of a row is bit x % 64 of word x // 64. Each row ends in at least one blank bit, and a blank
row lies above and below. The words can so be treated as one long row, with no case for an edge.
"""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy import uint64

from saliency_tasks.arrays import Array, Mask, read_only
from saliency_tasks.kernel import kernel


class Bits(NamedTuple):
    words: Array  # uint64 (height + 2, width // 64 + 1)
    width: int

    @classmethod
    def of(cls, mask: Mask) -> "Bits":
        return cls.above(mask.view(np.uint8), 0)

    @classmethod
    def above(cls, plane: Array, level: int) -> "Bits":
        """Where a uint8 picture is above the level."""
        words = _everything(plane.shape).copy()
        _pack(read_only(plane.ravel()), plane.shape[1], level, words)
        return cls(words, plane.shape[1])

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.words) - 2, self.width

    def pixels(self) -> Array:
        """uint8 (H, W) of 0 and 1."""
        octets = self.words[1:-1].view(np.uint8)
        return np.unpackbits(octets, axis=1, count=self.width, bitorder="little")

    def overlap(self, other: "Bits") -> tuple[int, int]:
        """How many of its pixels are set in the other too, and how many it has."""
        return _overlap(self.words, other.words)

    def __and__(self, other: "Bits") -> "Bits":
        return Bits(self.words & other.words, self.width)

    def __or__(self, other: "Bits") -> "Bits":
        return Bits(self.words | other.words, self.width)

    def __xor__(self, other: "Bits") -> "Bits":
        return Bits(self.words ^ other.words, self.width)

    def __invert__(self) -> "Bits":
        return Bits(self.words ^ _everything(self.shape), self.width)

    def dilated(self, reaches: tuple[int, ...]) -> "Bits":
        """By a shape that extends `reaches[n]` pixels to each side, n rows from its centre."""
        grown, frame = np.empty(self.words.shape, uint64), _everything(self.shape)
        scratch = np.empty((min(reaches[0], 2), self.words.size), uint64)
        _dilate(self.words, frame, _as_array(reaches), scratch, grown)
        return Bits(grown, self.width)

    def eroded(self, reaches: tuple[int, ...]) -> "Bits":
        """As for `dilated`. Beyond the picture's edges all counts as set, as in OpenCV."""
        return ~(~self).dilated(reaches)

    def outline(self) -> "Bits":
        """The set pixels that have a blank one among their eight neighbours in the picture."""
        result = np.zeros(self.words.shape, uint64)
        _outline(self.words, _everything(self.shape), result)
        return Bits(result, self.width)

    def rim(self, depth: int) -> "Bits":
        """The set pixels within `depth` king's moves of a blank one, or of the picture's edge."""
        if 2 * depth >= min(self.shape):
            return self
        scratch, result = np.empty(self.words.shape, uint64), np.empty(self.words.shape, uint64)
        _rim(self.words, depth, scratch, result)
        return Bits(result, self.width)


@lru_cache(maxsize=4)
def _everything(shape: tuple[int, int]) -> Array:
    words = np.zeros((shape[0] + 2, shape[1] // 64 + 1), uint64)
    words[1:-1, :-1], words[1:-1, -1] = 2**64 - 1, 2 ** (shape[1] % 64) - 1
    return words


_as_array = cache(np.array)


@intrinsic
def _next_64_above(typing_context: Any, pixels: Any, start: Any, level: Any) -> Any:
    """A bit for each, by one vector comparison. The compiler does not find that in a loop."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        data = context.make_array(pixels)(context, builder, values[0]).data
        octets = ir.VectorType(ir.IntType(8), 64)
        address = builder.bitcast(builder.gep(data, [values[1]]), octets.as_pointer())
        one = builder.insert_element(octets(None), values[2], ir.IntType(32)(0))
        levels = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), 64)(None))
        flags = builder.icmp_unsigned(">", builder.load(address, align=1), levels)
        return builder.bitcast(flags, ir.IntType(64))

    return types.uint64(pixels, types.intp, types.uint8), generate


@kernel
def _pack(pixels: Array, width: int, level: int, words: Array) -> None:
    """`words` starts with all pixels set, which cuts off what is read past a row's end."""
    for y in range(words.shape[0] - 2):
        row, start = words[y + 1], y * width
        if start + 64 * len(row) <= len(pixels):
            for column in range(len(row)):
                at = start + 64 * column
                row[column] &= _next_64_above(pixels, at, np.uint8(level))  # type: ignore[call-arg]
        else:  # that would read past the picture's end
            for x in range(width):
                row[x >> 6] ^= uint64(pixels[start + x] <= level) << uint64(x & 63)


@intrinsic
def _count_bits(typing_context: Any, word: Any) -> Any:
    return types.int64(word), lambda context, builder, signature, values: builder.ctpop(values[0])


@kernel
def _overlap(one: Array, other: Array) -> tuple[int, int]:
    first, second, shared, own = one.ravel(), other.ravel(), 0, 0
    for index in range(len(first)):
        shared += _count_bits(first[index] & second[index])  # type: ignore[call-arg]
        own += _count_bits(first[index])  # type: ignore[call-arg]
    return shared, own


@kernel
def _dilate(words: Array, frame: Array, reaches: Array, scratch: Array, result: Array) -> None:
    """Widen the rows pixel by pixel, and lay each width over the rows that reach that far."""
    wide, inside, grown, stride = words.ravel(), frame.ravel(), result.ravel(), words.shape[1]
    size = len(grown)
    for index in range(size):
        grown[index] = 0
    for reach in range(reaches[0] + 1):
        if reach:
            narrow, wide = wide, scratch[(reach - 1) & 1]
            wide[0] = wide[size - 1] = 0
            for index in range(size - 2):
                word = narrow[index + 1]
                carried = (narrow[index] >> uint64(63)) | (narrow[index + 2] << uint64(63))
                word |= (word << uint64(1)) | (word >> uint64(1)) | carried
                wide[index + 1] = word & inside[index + 1]
        for rows in range(len(reaches)):
            if reaches[rows] == reach:
                lower, below = grown[rows * stride :], wide[rows * stride :]
                for index in range(len(lower)):
                    lower[index] |= wide[index]
                for index in range(len(below) if rows else 0):
                    grown[index] |= below[index]
    for index in range(stride):
        grown[index] = grown[size - 1 - index] = 0


@kernel
def _outline(mask: Array, frame: Array, result: Array) -> None:
    whole, inside, stride = mask.ravel(), frame.ravel(), mask.shape[1]
    count, line = len(whole) - 2 * stride, result.ravel()[stride:]
    blank = np.empty(len(whole) + 2, uint64)  # with a spare word at each end
    blank[0] = blank[-1] = 0
    for index in range(len(whole)):
        blank[index + 1] = whole[index] ^ inside[index]
    middle, below, own = blank[stride:], blank[2 * stride :], whole[stride:]
    for index in range(count):
        before = blank[index] | middle[index] | below[index]
        word = blank[index + 1] | middle[index + 1] | below[index + 1]
        after = blank[index + 2] | middle[index + 2] | below[index + 2]
        carried = (before >> uint64(63)) | (after << uint64(63))
        line[index] = own[index] & (word | (word << uint64(1)) | (word >> uint64(1)) | carried)


@kernel
def _rim(mask: Array, depth: int, scratch: Array, result: Array) -> None:
    """Erodes by a square. Each step joins three copies, and so triples the square's side."""
    whole = source = mask.ravel()
    size, stride, done = len(whole), mask.shape[1], 0
    while done < depth:
        step = min(2 * done + 1, depth - done)
        done += step
        for turn in range(2):  # across, then down
            target = result.ravel() if turn else scratch.ravel()
            words, bits = (step * stride, uint64(0)) if turn else (step >> 6, uint64(step & 63))
            rest, margin = uint64(63) - bits, words + 1
            own, after, inner = source[margin:], source[margin + words :], target[margin:]
            for index in range(size - 2 * margin):
                left = (source[index + 1] << bits) | (source[index] >> uint64(1) >> rest)
                right = (after[index] >> bits) | (after[index + 1] << uint64(1) << rest)
                inner[index] = own[index] & left & right
            for index in range(margin):
                target[index] = target[size - 1 - index] = 0
            source = target
    for index in range(size):
        source[index] ^= whole[index]
