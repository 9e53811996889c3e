"""Groups of single-chunk Zarr v3 arrays, as files.

The zarr library reads them. It does not write them, because its event loop costs many times
as much as the files themselves, and a batch writes one group for each stage.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numcodecs import Zstd
from numpy.typing import DTypeLike, NDArray

from storage.folder import Folder

GROUP_FILE = "zarr.json"

_ZSTD = Zstd(level=1, checksum=True)
_CODECS = [
    {"name": "bytes", "configuration": {"endian": "little"}},
    {"name": "zstd", "configuration": {"level": 1, "checksum": True}},
]


def chunk_name(array: str, dimensions: int) -> str:
    return f"{array}/c" + ".0" * dimensions


def group_files(arrays: Mapping[str, NDArray[Any]]) -> dict[str, bytes]:
    """The files of a group, by their names inside it."""
    files = {GROUP_FILE: _metadata(node_type="group")}
    for name, array in arrays.items():
        files[f"{name}/zarr.json"] = _metadata(
            node_type="array",
            shape=array.shape,
            data_type=array.dtype.name,
            fill_value=array.dtype.type(0).item(),
            chunk_grid={
                "name": "regular",
                "configuration": {"chunk_shape": [max(1, side) for side in array.shape]},
            },
            chunk_key_encoding={"name": "default", "configuration": {"separator": "."}},
            codecs=_CODECS,
        )
        little_endian = np.ascontiguousarray(array, array.dtype.newbyteorder("<"))
        files[chunk_name(name, array.ndim)] = _ZSTD.encode(little_endian) if array.size else b""
    return files


def make_group(folder: Folder, attributes: Mapping[str, Any] | None = None) -> None:
    """Writes only what has changed. Without `attributes`, an existing group is left as it is."""
    wanted = _metadata(node_type="group", attributes=dict(attributes or {}))
    with suppress(FileNotFoundError):
        if folder.read(GROUP_FILE) == wanted or attributes is None:
            return
    folder.write(GROUP_FILE, wanted)


def decode_chunk(chunk: bytes, dtype: DTypeLike) -> NDArray[Any]:
    """A chunk's values, flat. Writable, since numba compiles anew for read-only arrays."""
    raw = _ZSTD.decode(chunk) if chunk else b""
    return np.frombuffer(raw, np.dtype(dtype).newbyteorder("<")).copy()


def _metadata(**fields: Any) -> bytes:
    return json.dumps({"zarr_format": 3, **fields}).encode()
