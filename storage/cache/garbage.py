"""Dropping what no kept run needs. Only names that the store itself writes are ever deleted."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from storage.cache.compaction import Tidying, plan_tidying, tidy
from storage.cache.index import Index, find_keys, load_index, save_index
from storage.cache.packs import PACK_FILES, PACK_ID, Keys, part_of
from storage.cache.records import RunRecord, join_keys, list_runs
from storage.cache.store import MARKER, OLD_INDEX, SHELF_NAME, Store, shelf_parts
from storage.cache.zarr_format import GROUP_FILE

UNCOMMITTED_GRACE = 3600  # seconds in which a pack without a marker may still be being written

_FILE_KEY = np.dtype("S16")  # with which the key of a result starts
_PACK_FILE = re.compile(
    rf"packs/({SHELF_NAME})/({PACK_ID})/(?:{'|'.join(map(re.escape, PACK_FILES))})"
)
_GROUP = re.compile(rf"packs/({SHELF_NAME})/{re.escape(GROUP_FILE)}")
_INDEX = re.compile(rf"index/({SHELF_NAME})/part([0-3]*)\.parquet")
_HALF_WRITTEN = re.compile(r".*/\.[0-9a-f]{16}\.partial")

_ShelfPart: TypeAlias = tuple[str, str]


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
    bytes: dict[_ShelfPart, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    groups: set[str] = field(default_factory=set)  # shelves that are Zarr groups
    recent: set[str] = field(default_factory=set)  # packs that may still be being written
    leftovers: list[str] = field(default_factory=list)  # of killed writers, and of format 1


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
    report = Collected(len(kept), len(runs) - len(kept))

    def plan(name: str, part: str) -> tuple[Index, Tidying]:
        index = load_index(store.shelf(name), [part], may_write=False)
        listed = survey.bytes[name, part]
        needed = _whole_packs(index, lambda pack: pack not in listed)
        for run in kept:
            needed |= _needed_by(store, run, index, part)
        tidying = plan_tidying(index, needed)
        tidying.drop.extend(listed.keys() - index.pack_ids - survey.recent)
        return index, tidying

    if not dry_run:
        store.root.delete(survey.leftovers)
        _clear_scratch(store, runs, kept)
    changed = []
    for (name, part), pack_bytes in survey.bytes.items():
        index, tidying = plan(name, part)
        report.add(index, tidying, pack_bytes)
        if not dry_run and (tidying.drop or tidying.merge or not index.pack_ids):
            index.shelf.drop(tidying.drop)
            changed.append((name, part, bool(tidying.merge)))
    # Merging comes after all dropping, since a full disk has no room for it. Plans are made again
    # because together they would grow with the store.
    for name, part, merges in changed:
        if merges:
            tidy(store.shelf(name), plan(name, part)[1])
        save_index(store.shelf(name), part)
    if not dry_run:
        _drop_empty_groups(store, survey.groups.difference(*(run.shelves for run in kept)))
        for run in runs:
            if run not in kept:
                run.forget(store)
    return report


def drop_unused_images(store: Store, stages: Collection[str]) -> int:
    """Drop these stages' results for files that no kept run has. Returns how many."""

    def files(key_parts: Mapping[str, Keys]) -> Iterator[Keys]:
        return (keys for keys in key_parts.values() if keys.dtype == _FILE_KEY)

    dropped = 0
    for name, part in shelf_parts(store):
        if name.rpartition("-")[0] not in stages:
            continue
        index = load_index(shelf := store.shelf(name), [part], may_write=False)
        needed = np.zeros(len(index.keys), bool)
        # Runs are listed after the packs, so the run that wrote any listed pack is seen too.
        for run in runs_to_keep(list_runs(store), keep=1, since=0):
            if run.shelves:
                needed |= _among(store, run, part, index.keys.astype(_FILE_KEY), files)
        if not needed.all():
            tidy(shelf, plan_tidying(index, needed))
            save_index(shelf, part)
            dropped += int((~needed).sum())
    return dropped


def _needed_by(store: Store, run: RunRecord, index: Index, part: str) -> NDArray[np.bool_]:
    """Aligned with the index's keys."""
    if not run.shelves:  # it has not yet named them, so any newer pack may be its work
        return _whole_packs(index, lambda pack: pack > run.id)
    if (names := run.shelves.get(index.shelf.name)) is None:
        return np.zeros(len(index.keys), bool)

    def keys(key_parts: Mapping[str, Keys]) -> Iterator[Keys]:
        if key_parts.keys() >= set(names):
            yield join_keys([key_parts[name] for name in names])

    return _among(store, run, part, index.keys, keys)


def _among(
    store: Store,
    run: RunRecord,
    part: str,
    keys: Keys,
    made_of: Callable[[Mapping[str, Keys]], Iterable[Keys]],
) -> NDArray[np.bool_]:
    """Which keys of a part can be made of the run's key parts. All can, if some are unknown."""
    found = np.zeros(len(keys), bool)
    for own in run.overlapping(part):
        if (key_parts := run.key_parts(store, own)) is None:
            return np.ones(len(keys), bool)
        for made in made_of(key_parts):
            found |= find_keys(keys, made.ravel()) >= 0
    return found


def _whole_packs(index: Index, chosen: Callable[[str], bool]) -> NDArray[np.bool_]:
    return np.repeat(np.fromiter(map(chosen, index.pack_ids), bool), index.rows)


def _clear_scratch(store: Store, runs: Sequence[RunRecord], kept: Sequence[RunRecord]) -> None:
    over = {run.id for run in runs if run.state != "started" or run not in kept}
    store.root.delete([e.name for e in store.root.list("scratch") if e.name.split("/")[1] in over])


def _drop_empty_groups(store: Store, shelves: Iterable[str]) -> None:
    for name in shelves:
        if not any(_PACK_FILE.fullmatch(e.name) for e in store.root.list(f"packs/{name}")):
            store.root.delete([f"packs/{name}/{GROUP_FILE}"])


def _survey(store: Store, now: float) -> _Survey:
    survey = _Survey()
    for folder in ("packs", "commits", "index", "probes", "runs", "keys", "depths"):
        for entry in store.root.list(folder):
            name, is_recent = entry.name, entry.modified >= now - UNCOMMITTED_GRACE
            if match := _PACK_FILE.fullmatch(name) or MARKER.fullmatch(name):
                shelf, pack = match.groups()
                survey.bytes[shelf, part_of(pack)][pack] += entry.size
                if is_recent:
                    survey.recent.add(pack)
            elif match := _INDEX.fullmatch(name):
                survey.bytes.setdefault((match[1], match[2]), Counter())
            elif match := _GROUP.fullmatch(name):
                survey.groups.add(match[1])
            elif OLD_INDEX.fullmatch(name) or (not is_recent and _HALF_WRITTEN.fullmatch(name)):
                survey.leftovers.append(name)
    return survey
