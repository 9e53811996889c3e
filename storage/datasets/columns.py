"""Arrow columns built on plain buffers: no object per row, no copy and no import of pandas."""

from array import array
from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Rows = NDArray[np.int32]  # row numbers, with NONE where there is no row
Keys = NDArray[np.int64]  # hashes of paths
NONE = -1
_CHUNK = 4096
_POOL = pa.system_memory_pool()  # reuses what NumPy has freed, which Arrow's own pool cannot


class Strings:
    """A column of text that grows by appending."""

    def __init__(self) -> None:
        self._bytes, self._offsets = bytearray(), array("i", [0])

    def append(self, text: str) -> None:
        self._bytes += text.encode()
        self._offsets.append(len(self._bytes))

    def __iter__(self) -> Iterator[str]:
        return (self._bytes[start:stop].decode() for start, stop in pairwise(self._offsets))

    def finish(self) -> pa.Array:
        buffers = [None, pa.py_buffer(self._offsets), pa.py_buffer(self._bytes)]
        return pa.Array.from_buffers(pa.string(), len(self._offsets) - 1, buffers)


def strings(texts: Iterable[str]) -> pa.Array:
    column = Strings()
    for text in texts:
        column.append(text)
    return column.finish()


def fixed_width(kind: pa.DataType, buffer: Any, valid: NDArray[np.bool_] | None = None) -> pa.Array:
    values = pa.py_buffer(buffer)
    bitmap = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(kind, values.size // kind.byte_width, [bitmap, values])


def take(column: pa.Array, rows: Rows) -> pa.Array:
    """The values in some rows, and null for NONE."""
    indices = fixed_width(pa.int32(), np.ascontiguousarray(rows, np.int32), rows != NONE)
    return pc.take(column, indices, memory_pool=_POOL)


def sort_order(column: pa.Array) -> Rows:
    return np.from_dlpack(pc.sort_indices(column, memory_pool=_POOL)).astype(np.int32)


def where(condition: NDArray[np.bool_]) -> Rows:
    return np.flatnonzero(condition).astype(np.int32)


def contains(ordered: Keys, keys: Keys) -> NDArray[np.bool_]:
    """Whether each key is in a sorted array."""
    return np.searchsorted(ordered, keys) < np.searchsorted(ordered, keys, "right")


def values(column: pa.Array) -> Iterator[Any]:
    """A column's values, of which only a few thousand are Python objects at any time."""
    for start in range(0, len(column), _CHUNK):
        yield from column.slice(start, _CHUNK).to_pylist()


def sparse_text(texts: dict[int, str], rows: Rows) -> pa.Array:
    """The text of each of the rows, null for those that have none."""
    position = np.full(max(rows.max(initial=0), *texts, 0) + 2, NONE, np.int32)
    position[list(texts)] = np.arange(len(texts))
    return take(strings(texts.values()), position[rows])


class UrlArray(pa.ExtensionArray):
    def to_pylist(self, **_: Any) -> list[str | None]:
        folders, files = self.storage.flatten()
        pairs = zip(folders.dictionary_decode().to_pylist(), files.to_pylist(), strict=True)
        return [None if file is None else folder + file for folder, file in pairs]


class UrlScalar(pa.ExtensionScalar):
    def as_py(self, **_: Any) -> str | None:
        return "".join(self.value.as_py().values()) if self.is_valid else None


class UrlType(pa.ExtensionType):
    """A URL whose folder is stored once for all its files. Python sees it as a plain string."""

    def __init__(self) -> None:
        fields = [("folder", pa.dictionary(pa.int32(), pa.string())), ("file", pa.string())]
        super().__init__(pa.struct(fields), "saliency.url")

    def __arrow_ext_serialize__(self) -> bytes:
        return b""

    @classmethod
    def __arrow_ext_deserialize__(cls, storage_type: pa.DataType, serialized: bytes) -> "UrlType":
        return cls()

    def __arrow_ext_class__(self) -> type[UrlArray]:
        return UrlArray

    def __arrow_ext_scalar_class__(self) -> type[UrlScalar]:
        return UrlScalar


def urls(folders: list[str], folder_of: pa.Array, files: pa.Array) -> pa.Array:
    folder = pa.DictionaryArray.from_arrays(folder_of, strings(folders))
    parts = pa.StructArray.from_arrays([folder, files], ["folder", "file"], mask=files.is_null())
    return pa.ExtensionArray.from_storage(UrlType(), parts)
