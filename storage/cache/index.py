"""Which pack holds which key. The markers are the truth, and a snapshot saves reading them."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from storage.cache.lookup import Lookup
from storage.cache.packs import PACK_ID, DamagedPack, Keys, Pack, Shelf, new_id
from storage.cache.sealing import BrokenSeal, seal_arrays, unseal_arrays
from storage.errors import StorageFault
from storage.overlap import overlapped

SNAPSHOT_AFTER = 16  # markers read one by one


@dataclass(frozen=True)
class Index:
    """The keys of a shelf's packs, pack after pack."""

    shelf: Shelf
    pack_ids: list[str]
    rows: NDArray[np.int64]  # per pack
    nbytes: NDArray[np.int64]  # per pack, unpacked
    keys: Keys

    @cached_property
    def _lookup(self) -> Lookup:
        return Lookup(self.keys)

    def locate(self, keys: Keys) -> NDArray[np.int32]:
        """For each key, the place in `pack_ids` of a pack that holds it, or -1."""
        return self._packs_of(self._lookup.find(keys))

    def _packs_of(self, found: NDArray[np.intp]) -> NDArray[np.int32]:
        packs = np.searchsorted(np.cumsum(self.rows), found, side="right")
        return np.where(found < 0, -1, packs).astype(np.int32)

    def by_pack(self, column: NDArray[np.bool_]) -> list[NDArray[np.bool_]]:
        """Split an array that is aligned with `keys`."""
        return np.split(column, np.cumsum(self.rows))[:-1]

    def read(self, keys: Keys) -> Iterator[tuple[NDArray[np.intp], Pack, NDArray[np.intp]]]:
        """Yield (places in `keys`, pack, their rows in it). Damaged packs are dropped."""
        found = self._lookup.find(keys)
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


def load_index(shelf: Shelf, *, may_write: bool = True) -> Index:
    """The shelf as it is now."""
    committed = shelf.committed()
    snapshots = snapshot_names(shelf) if committed else []
    known = _read_snapshot(shelf, snapshots[-1]) if snapshots else {}

    def from_marker(pack_id: str) -> tuple[Keys, int] | None:
        try:
            marker = shelf.marker(pack_id)
        except DamagedPack:
            return None
        return marker.keys, marker.nbytes

    unknown = [pack_id for pack_id in committed if pack_id not in known]
    for pack_id, entry in zip(
        unknown, overlapped(shelf.commits, from_marker, unknown), strict=True
    ):
        if entry is not None:
            known[pack_id] = entry
    pack_ids = [pack_id for pack_id in committed if pack_id in known]
    index = Index(
        shelf,
        pack_ids,
        np.array([len(known[pack_id][0]) for pack_id in pack_ids], np.int64),
        np.array([known[pack_id][1] for pack_id in pack_ids], np.int64),
        np.concatenate([known[pack_id][0] for pack_id in pack_ids] or [np.empty(0, "S1")]),
    )
    if may_write and len(known.keys() & unknown) >= SNAPSHOT_AFTER:
        columns = {"packs": np.array(pack_ids), "rows": index.rows, "nbytes": index.nbytes}
        with suppress(StorageFault):  # a store that may only be read still opens
            shelf.snapshots.write(f"{new_id()}.npz", seal_arrays({**columns, "keys": index.keys}))
            shelf.snapshots.delete(snapshots)
    return index


def snapshot_names(shelf: Shelf) -> list[str]:
    names = (entry.name for entry in shelf.snapshots.list())
    return sorted(name for name in names if re.fullmatch(rf"{PACK_ID}\.npz", name))


def _read_snapshot(shelf: Shelf, name: str) -> dict[str, tuple[Keys, int]]:
    try:
        snapshot = unseal_arrays(shelf.snapshots.read(name))
    except (FileNotFoundError, BrokenSeal):
        return {}  # replaced by another run, or damaged: the markers say the same
    keys = np.split(snapshot["keys"], np.cumsum(snapshot["rows"]))
    entries = zip(keys, snapshot["nbytes"].tolist(), strict=False)
    return dict(zip(snapshot["packs"].tolist(), entries, strict=True))
