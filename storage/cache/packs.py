"""Packs: one batch of one recipe's results, with one writer and a commit marker written last."""

import re
import secrets
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from storage.cache.sealing import BrokenSeal, seal_json, unseal_json
from storage.cache.zarr_format import GROUP_FILE, chunk_name, decode_chunk, group_files
from storage.folder import Folder
from storage.overlap import overlapped

Keys: TypeAlias = NDArray[np.bytes_]  # fixed-width byte strings

ID = r"[0-9a-f]{28}"
PACK_ID = rf"{ID}(?:-[0-3]+)?"  # it ends in the pack's part, unless that is ""
_SHAPES, _VALUES = chunk_name("shapes", 2), chunk_name("values", 1)
PACK_FILES = (
    GROUP_FILE,
    *(f"{array}/{GROUP_FILE}" for array in ("keys", "shapes", "values")),
    chunk_name("keys", 2),
    _SHAPES,
    _VALUES,
)


class DamagedPack(Exception):
    """A pack is gone, or is not what its marker says. Either is a cache miss."""


def new_id() -> str:
    """A fresh name that sorts by time."""
    return f"{time.time_ns():016x}{secrets.token_hex(6)}"


def part_of(pack_id: str) -> str:
    return pack_id.partition("-")[2]


@dataclass(frozen=True)
class Marker:
    """What a commit marker says of its pack."""

    keys: Keys
    dtype: str
    nbytes: int  # of the values, unpacked
    checksum: str


class Pack:
    """Arrays of any shapes, laid flat one after another."""

    def __init__(self, keys: Keys, shapes: NDArray[np.int64], values: NDArray[Any]) -> None:
        self.keys, self.shapes, self.values = keys, shapes, values
        self._starts = np.concatenate([[0], np.cumsum(shapes.prod(axis=1))])

    @classmethod
    def of(cls, keys: Keys, arrays: Sequence[NDArray[Any]]) -> "Pack":
        shapes = np.array([array.shape for array in arrays], np.int64)
        return cls(keys, shapes, np.concatenate(arrays, axis=None, casting="no"))

    @classmethod
    def of_table(cls, keys: Keys, table: NDArray[Any]) -> "Pack":
        """A pack whose arrays are the rows of `table`."""
        return cls(keys, np.tile(np.array(table.shape[1:]), (len(table), 1)), table.ravel())

    def __getitem__(self, row: int) -> NDArray[Any]:
        return self.values[self._starts[row] : self._starts[row + 1]].reshape(self.shapes[row])

    def table(self) -> NDArray[Any]:
        """All arrays stacked, where they have one shape."""
        return self.values.reshape(len(self.keys), *self.shapes[0])

    def only(self, chosen: NDArray[np.bool_]) -> "Pack":
        if chosen.all():
            return self
        values = self.values[np.repeat(chosen, np.diff(self._starts))]
        return Pack(self.keys[chosen], self.shapes[chosen], values)


class Shelf:
    """All packs of one recipe. Each part of it has a folder of markers and an index file."""

    def __init__(self, root: Folder, name: str) -> None:
        self.root, self.name = root, name
        self.packs = root / f"packs/{name}"

    def marker_file(self, pack_id: str) -> str:
        return f"{self._commits(part_of(pack_id))}/{pack_id}.json"

    def index_file(self, part: str = "") -> str:
        return f"index/{self.name}/part{part}.parquet"

    def _commits(self, part: str) -> str:
        # The folders lie side by side, because a listing includes subfolders.
        return f"commits/{self.name}.{part}" if part else f"commits/{self.name}"

    def committed(self, part: str = "") -> list[str]:
        names = (entry.name for entry in (self.root / self._commits(part)).list())
        return sorted(name[:-5] for name in names if re.fullmatch(rf"{PACK_ID}\.json", name))

    def write(self, pack: Pack, part: str = "") -> str:
        """Commit a pack, and return its id."""
        pack_id = f"{new_id()}-{part}" if part else new_id()
        key_bytes = np.frombuffer(pack.keys.tobytes(), np.uint8).reshape(len(pack.keys), -1)
        files = group_files({"keys": key_bytes, "shapes": pack.shapes, "values": pack.values})
        folder = self.packs / pack_id
        list(overlapped(folder, lambda name: folder.write(name, files[name]), files))
        marker = {
            "rows": len(pack.keys),
            "dtype": pack.values.dtype.name,
            "nbytes": pack.values.nbytes,
            "checksum": _checksum(files[_SHAPES], files[_VALUES]),
            "keys": pack.keys.tobytes().hex(),
        }
        self.root.write(self.marker_file(pack_id), seal_json(marker))
        return pack_id

    def marker(self, pack_id: str) -> Marker:
        try:
            fields = unseal_json(self.root.read(self.marker_file(pack_id)))
        except (FileNotFoundError, BrokenSeal) as error:
            raise DamagedPack(pack_id) from error
        raw = bytes.fromhex(fields["keys"])
        keys = np.frombuffer(raw, f"S{len(raw) // fields['rows']}")
        return Marker(keys, fields["dtype"], fields["nbytes"], fields["checksum"])

    def read(self, pack_id: str) -> Pack:
        """A pack, verified against its marker."""
        marker = self.marker(pack_id)
        try:
            shapes, values = (self.packs.read(f"{pack_id}/{name}") for name in (_SHAPES, _VALUES))
        except FileNotFoundError as error:
            raise DamagedPack(pack_id) from error
        if _checksum(shapes, values) != marker.checksum:
            raise DamagedPack(pack_id)
        return Pack(
            marker.keys,
            decode_chunk(shapes, np.int64).reshape(len(marker.keys), -1),
            decode_chunk(values, marker.dtype),
        )

    def drop(self, pack_ids: Iterable[str]) -> None:
        """Delete packs, markers first. Other files in their folders stay."""
        pack_ids = list(pack_ids)
        self.root.delete(map(self.marker_file, pack_ids))
        self.packs.delete([f"{pack_id}/{name}" for pack_id in pack_ids for name in PACK_FILES])


def _checksum(*chunks: bytes) -> str:
    digest = xxhash.xxh3_128()
    for chunk in chunks:
        digest.update(chunk)
    return digest.hexdigest()
