"""Conversions between Arrow and NumPy or Python that leave pandas unloaded.

`pa.array`, `pa.scalar` and `to_numpy` all import it, which costs each process 0.2 s and 40 MB.
"""

from collections.abc import Iterable
from itertools import accumulate
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Column: TypeAlias = pa.Array | pa.ChunkedArray


def from_texts(texts: Iterable[str | None], codes: NDArray[Any] | None = None) -> pa.Array:
    """`texts`, or `texts[code]` for each code."""
    encoded = [None if text is None else text.encode() for text in texts]
    offsets = np.array([0, *accumulate(len(text or b"") for text in encoded)], np.int32)
    valid = _bitmap(np.array([text is not None for text in encoded], bool))
    buffers = [valid, pa.py_buffer(offsets), pa.py_buffer(b"".join(filter(None, encoded)))]
    column = pa.Array.from_buffers(pa.string(), len(encoded), buffers)
    return column if codes is None else take(column, codes)


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """One dimension of numbers, booleans or fixed-width bytes, and null where not `valid`."""
    if values.dtype == bool:
        return from_numpy(values.astype(np.uint8), valid).cast(pa.bool_())
    is_bytes = values.dtype.kind in "SV"
    kind = pa.binary(values.itemsize) if is_bytes else pa.from_numpy_dtype(values.dtype)
    buffer = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    bitmap = None if valid is None else _bitmap(valid)
    return pa.Array.from_buffers(kind, len(values), [bitmap, buffer])


def to_fixed_bytes(column: pa.ChunkedArray) -> NDArray[np.bytes_]:
    """A column of any fixed width. What stands where it is null is undefined."""
    dtype = np.dtype(f"S{column.type.byte_width}")
    chunks = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in column.chunks
        if len(chunk)
    ]
    return np.concatenate([np.empty(0, dtype), *chunks])


def to_numbers(column: pa.ChunkedArray, dtype: type[np.generic]) -> NDArray[Any]:
    return to_fixed_bytes(pc.cast(column, pa.from_numpy_dtype(dtype))).view(dtype)


def to_flags(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """A boolean column without nulls."""
    return to_numbers(column, np.uint8).view(bool)


def take(column: Column, rows: NDArray[Any]) -> Column:
    """The values in some rows, and null for a negative row."""
    valid = rows >= 0
    if isinstance(column, pa.ChunkedArray) and valid.any():  # Arrow would join all its chunks
        first = int(rows[valid].min())
        column, rows = column[first : int(rows.max()) + 1], rows - first
    return pc.take(column, from_numpy(rows, valid))


def _bitmap(flags: NDArray[np.bool_]) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))
