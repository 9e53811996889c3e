"""Merging small packs, and leaving out rows that nothing needs."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from storage.cache.index import Index, load_index, read_or_drop, save_index
from storage.cache.packs import Pack, Shelf, part_of
from storage.overlap import overlapped

PACK_BYTES = 16 << 20  # unpacked: what reading one result may cost
PACK_ROWS = 16384


@dataclass(frozen=True)
class Tidying:
    """What to do to one part of a shelf."""

    drop: list[str]
    merge: list[dict[str, NDArray[np.bool_]]]  # for each new pack: the rows kept of each old one


def plan_tidying(index: Index, needed: NDArray[np.bool_] | None = None) -> Tidying:
    """`needed` is aligned with the index's keys.

    Of equal keys the newest stays, because another process may have just made it as a copy and be
    about to delete the older one.
    """
    kept = np.zeros(len(index.keys), bool)
    kept[::-1][np.unique(index.keys[::-1], return_index=True)[1]] = True
    if needed is not None:
        kept &= needed
    drop = []
    groups: list[dict[str, NDArray[np.bool_]]] = []
    room = 0.0
    for pack_id, nbytes, rows in zip(
        index.pack_ids, index.nbytes, index.by_pack(kept), strict=True
    ):
        fill = rows.mean() * max(nbytes / PACK_BYTES, len(rows) / PACK_ROWS)
        if not rows.any():
            drop.append(pack_id)
        elif fill < 0.5 or not rows.all():
            if fill > room:
                groups.append({})
                room = 1.0
            groups[-1][pack_id] = rows
            room -= fill
    worthwhile = [
        group for group in groups if len(group) > 1 or not all(map(np.all, group.values()))
    ]
    return Tidying(drop, worthwhile)


def tidy(shelf: Shelf, tidying: Tidying) -> None:
    """Safe beside other processes, since a needed row is copied before its pack goes."""
    shelf.drop(tidying.drop)
    for group in tidying.merge:
        packs = overlapped(shelf.packs, lambda pack_id: read_or_drop(shelf, pack_id), group)
        kept = [pack.only(rows) for pack, rows in zip(packs, group.values(), strict=True) if pack]
        if kept:
            columns = zip(*((pack.keys, pack.shapes, pack.values) for pack in kept), strict=True)
            shelf.write(Pack(*map(np.concatenate, columns)), part_of(min(group)))
        shelf.drop(group)


def compact_if_scattered(shelf: Shelf, part: str = "", most_small_packs: int = 32) -> None:
    """Keep a part that every run reads whole down to a few requests."""
    if len(shelf.committed(part)) > most_small_packs:
        tidying = plan_tidying(load_index(shelf, [part]))
        if sum(map(len, tidying.merge)) > most_small_packs:
            tidy(shelf, tidying)
            save_index(shelf, part)
