"""A Zarr group for xarray, written from first row to last with little of it in memory."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from numpy.typing import NDArray
from zarr.codecs import ZstdCodec
from zarr.storage import MemoryStore

from storage.cache.zarr_format import GROUP_FILE
from storage.outputs import Outputs

CHUNK_BYTES = 4 << 20
MOST_CHUNK_ROWS = 1 << 14
HELD_BYTES = 64 << 20


class ArrayGroup:
    """Its files go through `outputs`, which keeps whatever someone else has written.

    The group's own file is missing from the start to `close`, so no reader takes a part for all.
    """

    def __init__(self, outputs: Outputs, name: str, attributes: Mapping[str, Any]) -> None:
        self._outputs, self._name = outputs, name
        earlier = [entry.name for entry in outputs.folder.list(name)]
        earlier = [file for file in earlier if not file.endswith(".partial")]
        outputs.check(earlier)
        outputs.write_all({}, outdating=sorted(earlier, key=len))
        self._files: dict[str, Any] = {}
        self._group = zarr.create_group(MemoryStore(self._files), attributes=dict(attributes))
        self._arrays: dict[str, zarr.Array] = {}
        self._waiting: dict[str, tuple[int, NDArray[Any]]] = {}  # rows short of a chunk, and where

    def add(self, name: str, sizes: Mapping[str, int], dtype: Any, **attributes: Any) -> None:
        """An array with these dimensions. A chunk has some rows, and of maps one light."""
        shape = tuple(sizes.values())
        inner = (1, *shape[2:]) if len(shape) == 4 else shape[1:]
        rows = np.clip(CHUNK_BYTES // int(np.prod(inner)), 1, min(shape[0], MOST_CHUNK_ROWS))
        self._arrays[name] = self._group.create_array(
            name,
            shape=shape,
            chunks=(int(rows), *inner),
            dtype=dtype,
            compressors=ZstdCodec(level=1, checksum=True),
            dimension_names=list(sizes),
            attributes=attributes,
            config={"write_empty_chunks": True},  # or a lost chunk would pass for a black one
        )

    def append(self, name: str, rows: NDArray[Any]) -> None:
        array = self._arrays[name]
        step = array.chunks[0]
        for first in range(0, len(rows), step):
            start, waiting = self._waiting.get(name, (0, rows[:0]))
            waiting = np.concatenate([waiting, rows[first : first + step]])
            is_last = start + len(waiting) == array.shape[0]
            count = len(waiting) if is_last else len(waiting) // step * step
            if count:
                array[start : start + count] = waiting[:count]
            self._waiting[name] = start + count, waiting[count:]
            if sum(map(len, self._files.values())) > HELD_BYTES:
                self._move([file for file in self._files if not file.endswith(GROUP_FILE)])

    def close(self) -> None:
        with warnings.catch_warnings(action="ignore"):  # that version 3 does not yet specify this
            zarr.consolidate_metadata(self._group.store)
        self._move([file for file in self._files if file != GROUP_FILE])
        self._move([GROUP_FILE])

    def _move(self, files: list[str]) -> None:
        contents = {f"{self._name}/{file}": self._files.pop(file).to_bytes() for file in files}
        self._outputs.check(self._outputs.write_all(contents))
