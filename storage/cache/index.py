"""Which pack holds which key. The markers are the truth, and a Parquet file saves reading them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from storage.arrow import from_numpy
from storage.cache.packs import DamagedPack, Keys, Pack, Shelf
from storage.cache.sealing import BrokenSeal, seal_parquet, unseal_parquet
from storage.cache.zarr_format import make_group
from storage.errors import StorageFault
from storage.overlap import overlapped

SAVE_AFTER = 16  # markers read one by one

_Entry: TypeAlias = tuple[Keys, int]  # a pack's keys, and the size of its values


def find_keys(wanted: NDArray[Any], among: NDArray[Any]) -> NDArray[np.intp]:
    """Where each wanted key first stands among others of the same type, or -1."""
    if not len(wanted) or not len(among):
        return np.full(len(wanted), -1)
    found = pc.index_in(from_numpy(wanted), from_numpy(among))
    return np.from_dlpack(found.fill_null(from_numpy(np.array([-1], np.int32))[0])).astype(np.intp)


@dataclass(frozen=True)
class Index:
    """The keys of a shelf's packs, pack after pack."""

    shelf: Shelf
    pack_ids: list[str]
    rows: NDArray[np.int64]  # per pack
    nbytes: NDArray[np.int64]  # per pack, unpacked
    keys: Keys

    def locate(self, keys: Keys) -> NDArray[np.int32]:
        """For each key, the place in `pack_ids` of a pack that holds it, or -1."""
        return self._packs_of(find_keys(keys, self.keys))

    def _packs_of(self, found: NDArray[np.intp]) -> NDArray[np.int32]:
        packs = np.searchsorted(np.cumsum(self.rows), found, side="right")
        return np.where(found < 0, -1, packs).astype(np.int32)

    def by_pack(self, column: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
        """Split an array that is aligned with `keys`."""
        return np.split(column, np.cumsum(self.rows))[:-1]

    def read(self, keys: Keys) -> Iterator[tuple[NDArray[np.intp], Pack, NDArray[np.intp]]]:
        """Yield (places in `keys`, pack, their rows in it). Damaged packs are dropped."""
        found = find_keys(keys, self.keys)
        packs, firsts = self._packs_of(found), np.cumsum(self.rows) - self.rows
        order = np.argsort(packs, kind="stable")
        numbers, starts = np.unique(packs[order], return_index=True)
        groups = zip(numbers, np.split(order, starts[1:]), strict=False)
        places = {self.pack_ids[number]: group for number, group in groups if number >= 0}
        opened = overlapped(self.shelf.packs, lambda id: read_or_drop(self.shelf, id), places, 4)
        for group, pack in zip(places.values(), opened, strict=True):
            if pack is not None:
                yield group, pack, found[group] - firsts[packs[group[0]]]


def read_or_drop(shelf: Shelf, pack_id: str) -> Pack | None:
    """A pack, or `None` if it is damaged, in which case no later plan will count on it."""
    try:
        return shelf.read(pack_id)
    except DamagedPack:
        shelf.drop([pack_id])
        return None


def load_index(
    shelf: Shelf, parts: Sequence[str] = ("",), *, may_write: bool = True, until: str | None = None
) -> Index:
    """Some parts of the shelf as they are now, less the packs that are later than an id."""

    def load(part: str) -> dict[str, _Entry]:
        committed = shelf.committed(part)
        wanted = [id for id in committed if until is None or id[: len(until)] <= until]
        saved = _read_file(shelf, part) if wanted else {}
        entries = _entries(shelf, wanted, saved)
        if may_write and wanted == committed and len(entries.keys() - saved) >= SAVE_AFTER:
            with suppress(StorageFault):  # a store that may only be read still opens
                _write_file(shelf, part, entries)
        return entries

    loaded = overlapped(shelf.root, load, parts)
    return _joined(shelf, {id: entry for entries in loaded for id, entry in entries.items()})


def save_index(shelf: Shelf, part: str = "") -> None:
    """Bring a part's index file up to date. Of two writers either may win, as markers decide."""
    saved = _read_file(shelf, part)
    if not (entries := _entries(shelf, shelf.committed(part), saved)):
        shelf.root.delete([shelf.index_file(part)])
    elif entries.keys() != saved.keys():
        _write_file(shelf, part, entries)


def _entries(shelf: Shelf, pack_ids: list[str], saved: Mapping[str, _Entry]) -> dict[str, _Entry]:
    """Those that the index file lacks come from their markers, unless these are damaged."""

    def from_marker(pack_id: str) -> _Entry | None:
        try:
            marker = shelf.marker(pack_id)
        except DamagedPack:
            return None
        return marker.keys, marker.nbytes

    unknown = [id for id in pack_ids if id not in saved]
    read = dict(zip(unknown, overlapped(shelf.root, from_marker, unknown), strict=True))
    return {id: entry for id in pack_ids if (entry := saved.get(id) or read[id])}


def _joined(shelf: Shelf, entries: Mapping[str, _Entry]) -> Index:
    pack_ids = sorted(entries)
    keys = [entries[id][0] for id in pack_ids]
    return Index(
        shelf,
        pack_ids,
        np.array([len(some) for some in keys], np.int64),
        np.array([entries[id][1] for id in pack_ids], np.int64),
        np.concatenate(keys or [np.empty(0, "S1")]),
    )


def _write_file(shelf: Shelf, part: str, entries: Mapping[str, _Entry]) -> None:
    index = _joined(shelf, entries)
    packs = np.repeat(np.arange(len(entries), dtype=np.int32), index.rows)
    names = from_numpy(np.array(index.pack_ids, "S")).cast(pa.string())
    columns = {
        "key": from_numpy(index.keys),
        "pack": pa.DictionaryArray.from_arrays(from_numpy(packs), names),
        "row": from_numpy(np.arange(len(packs)) - (np.cumsum(index.rows) - index.rows)[packs]),
        "pack_nbytes": from_numpy(index.nbytes[packs]),
    }
    file = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), file, use_dictionary=list(columns)[1:])
    make_group(shelf.packs)  # so that Zarr finds every pack that an index names
    shelf.root.write(shelf.index_file(part), seal_parquet(file.getvalue().to_pybytes()))


def _read_file(shelf: Shelf, part: str) -> dict[str, _Entry]:
    try:
        data = unseal_parquet(shelf.root.read(shelf.index_file(part)))
    except (FileNotFoundError, BrokenSeal):
        return {}
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    column = table["key"].combine_chunks()
    keys = np.frombuffer(column.buffers()[1], f"S{column.type.byte_width}", len(column))
    starts = np.flatnonzero(np.from_dlpack(table["row"].combine_chunks()) == 0)
    packs = table.take(from_numpy(starts))
    entries = zip(np.split(keys, starts[1:]), packs["pack_nbytes"].to_pylist(), strict=True)
    return dict(zip(packs["pack"].to_pylist(), entries, strict=True))
