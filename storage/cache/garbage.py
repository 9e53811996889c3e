"""Dropping what no kept run needs. Only names that the store itself writes are ever deleted."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from storage.cache.compaction import Tidying, plan_tidying, tidy
from storage.cache.index import Index, load_index, snapshot_names
from storage.cache.lookup import Lookup, find_keys
from storage.cache.packs import PACK_FILES, PACK_ID, Keys
from storage.cache.records import RunRecord, join_keys, list_runs
from storage.cache.store import SHELF_NAME, Store, shelf_names

UNCOMMITTED_GRACE = 3600  # seconds in which a pack without a marker may still be being written

_FILE_KEY = np.dtype("S16")  # with which the key of a result starts
_PACK_FILE = re.compile(
    rf"packs/({SHELF_NAME})/({PACK_ID})/(?:{'|'.join(map(re.escape, PACK_FILES))})"
)
_MARKER = re.compile(rf"commits/({SHELF_NAME})/({PACK_ID})\.json")
_HALF_WRITTEN = re.compile(r".*/\.[0-9a-f]{16}\.partial")


@dataclass
class Collected:
    runs_kept: int = 0
    runs_forgotten: int = 0
    packs_dropped: int = 0
    packs_merged: int = 0
    rows_dropped: int = 0
    bytes_before: int = 0
    bytes_freed: int = 0  # of merged packs, in proportion to the rows left out

    def add(self, index: Index, tidying: Tidying, pack_bytes: Counter[str]) -> None:
        merged = {pack: rows for group in tidying.merge for pack, rows in group.items()}
        rows = dict(zip(index.pack_ids, index.rows.tolist(), strict=True))
        self.packs_dropped += len(tidying.drop)
        self.packs_merged += len(merged)
        self.rows_dropped += sum(rows.get(pack, 0) for pack in tidying.drop)
        self.rows_dropped += sum(int((~chosen).sum()) for chosen in merged.values())
        self.bytes_before += pack_bytes.total()
        self.bytes_freed += sum(pack_bytes[pack] for pack in tidying.drop)
        self.bytes_freed += sum(int(pack_bytes[p] * (~r).mean()) for p, r in merged.items())


@dataclass
class _Survey:
    bytes: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))  # by shelf
    recent: set[str] = field(default_factory=set)  # packs that may still be being written
    half_written: list[str] = field(default_factory=list)  # files that killed writers left


def runs_to_keep(runs: Sequence[RunRecord], *, keep: int, since: float) -> list[RunRecord]:
    """For each output folder: its last `keep` finished runs, and whatever began after them.

    Runs on a subset count only where there is no other, so a trial does not outdate a whole run.
    """
    finished, whole = defaultdict(list), defaultdict(list)
    for run in runs:
        if run.state == "finished":
            finished[run.out].append(run.started)
            if not run.details.get("subset"):
                whole[run.out].append(run.started)
    oldest = {out: sorted(whole[out] or times)[-keep:][0] for out, times in finished.items()}
    return [run for run in runs if run.started >= max(since, oldest.get(run.out, 0))]


def collect_garbage(
    store: Store, *, now: float, keep: int = 1, since: float = 0, dry_run: bool = False
) -> Collected:
    store.require()
    # Packs are listed before runs, so the run that wrote any listed pack is seen too.
    survey = _survey(store, now)
    runs = list_runs(store)
    kept = runs_to_keep(runs, keep=keep, since=since)
    key_parts = {run.id: run.key_parts(store) for run in kept}
    report = Collected(len(kept), len(runs) - len(kept))
    tidyings = {}
    for name, pack_bytes in survey.bytes.items():
        index = load_index(store.shelf(name), may_write=False)
        unlisted = np.array([pack not in pack_bytes for pack in index.pack_ids], bool)
        needed = np.repeat(unlisted, index.rows)
        for run in kept:
            needed |= _needed_by(run, key_parts[run.id], index)
        tidyings[name] = tidying = plan_tidying(index, needed)
        tidying.drop.extend(pack_bytes.keys() - index.pack_ids - survey.recent)
        report.add(index, tidying, pack_bytes)
    if not dry_run:
        store.root.delete(survey.half_written)
        _apply(store, tidyings)
        for run in runs:
            if run.id not in key_parts:
                run.forget(store)
    return report


def drop_unused_images(store: Store, stages: Collection[str]) -> int:
    """Drop these stages' results for files that no kept run has. Returns how many."""
    shelves = [name for name in shelf_names(store) if name.rpartition("-")[0] in stages]
    indexes = [load_index(store.shelf(name), may_write=False) for name in shelves]
    files = [np.empty(0, _FILE_KEY)]
    for run in runs_to_keep(list_runs(store), keep=1, since=0):
        if (parts := run.key_parts(store)) is None and run.shelves:
            return 0  # it may need any
        files += [part.ravel() for part in (parts or {}).values() if part.dtype == _FILE_KEY]
    in_use = Lookup(np.unique(np.concatenate(files)))
    tidyings, dropped = {}, 0
    for index in indexes:
        if not (needed := in_use.find(index.keys.astype(_FILE_KEY)) >= 0).all():
            tidyings[index.shelf.name] = plan_tidying(index, needed)
            dropped += int((~needed).sum())
    _apply(store, tidyings)
    return dropped


def _needed_by(run: RunRecord, parts: Mapping[str, Keys] | None, index: Index) -> NDArray[np.bool_]:
    """Aligned with the index's keys."""
    if not run.shelves:  # it was still reading its files, so any newer pack may be its work
        return np.repeat(np.array([pack > run.id for pack in index.pack_ids], bool), index.rows)
    names = run.shelves.get(index.shelf.name)
    if names is None or parts is None:
        return np.full(len(index.keys), names is not None)
    return find_keys(index.keys, join_keys([parts[name] for name in names]).ravel()) >= 0


def _apply(store: Store, tidyings: Mapping[str, Tidying]) -> None:
    for name, tidying in tidyings.items():  # first, since a full disk has no room for merging
        store.shelf(name).drop(tidying.drop)
    for name, tidying in tidyings.items():
        shelf = store.shelf(name)
        if tidying.drop or tidying.merge:
            tidy(shelf, Tidying([], tidying.merge))
            shelf.snapshots.delete(snapshot_names(shelf))
            load_index(shelf)


def _survey(store: Store, now: float) -> _Survey:
    survey = _Survey()
    for folder in ("packs", "commits", "index", "probes", "runs"):
        for entry in store.root.list(folder):
            is_recent = entry.modified >= now - UNCOMMITTED_GRACE
            if match := _PACK_FILE.fullmatch(entry.name) or _MARKER.fullmatch(entry.name):
                shelf, pack = match.groups()
                survey.bytes[shelf][pack] += entry.size
                if is_recent:
                    survey.recent.add(pack)
            elif not is_recent and _HALF_WRITTEN.fullmatch(entry.name):
                survey.half_written.append(entry.name)
    return survey
