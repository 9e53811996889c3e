"""Columns between Arrow and NumPy. Arrow's own converters import pandas, which takes 0.3 s."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def to_flags(column: pa.ChunkedArray) -> NDArray[np.bool_]:
    """A boolean column without nulls."""
    return _fixed_width(pc.cast(column, pa.uint8())).view(bool)


def to_fixed_bytes(column: pa.ChunkedArray) -> NDArray[np.bytes_]:
    """A column of fixed-width binary. What stands where it is null is undefined."""
    return _fixed_width(column)


def to_numbers(column: pa.ChunkedArray, dtype: type[np.generic]) -> NDArray[Any]:
    return _fixed_width(pc.cast(column, pa.from_numpy_dtype(dtype))).view(dtype)


def from_numpy(values: NDArray[Any]) -> pa.Array:
    """One dimension of numbers, booleans or fixed-width bytes."""
    if values.dtype == bool:
        return from_numpy(values.astype(np.uint8)).cast(pa.bool_())
    is_bytes = values.dtype.kind == "S"
    kind = pa.binary(values.itemsize) if is_bytes else pa.from_numpy_dtype(values.dtype)
    buffer = pa.py_buffer(np.ascontiguousarray(values).view(np.uint8))
    return pa.Array.from_buffers(kind, len(values), [None, buffer])


def from_texts(texts: Sequence[str | None], codes: NDArray[Any] | None = None) -> pa.Array:
    """`texts`, or `texts[code]` for each code."""
    encoded = [(text or "").encode() for text in texts]
    valid = np.packbits(np.array([text is not None for text in texts], bool), bitorder="little")
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = map(pa.py_buffer, (valid, offsets, b"".join(encoded)))
    array = pa.Array.from_buffers(pa.string(), len(texts), list(buffers))
    return array if codes is None else array.take(from_numpy(codes))


def _fixed_width(column: pa.ChunkedArray) -> NDArray[np.bytes_]:
    dtype = np.dtype(f"S{column.type.byte_width}")
    chunks = [
        np.frombuffer(chunk.buffers()[1], dtype, len(chunk), chunk.offset * dtype.itemsize)
        for chunk in column.chunks
        if len(chunk)
    ]
    return np.concatenate([np.empty(0, dtype), *chunks])


def take(column: pa.ChunkedArray, rows: NDArray[Any]) -> pa.ChunkedArray:
    """Rows that lie close together. Arrow's own `take` first copies the whole column."""
    first, last = (int(rows.min()), int(rows.max())) if len(rows) else (0, -1)
    return column.slice(first, last + 1 - first).take(from_numpy(rows - first))
