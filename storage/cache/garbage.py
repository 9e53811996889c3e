"""Dropping what no kept run needs. Only names that the store itself writes are ever deleted."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from storage.cache.compaction import plan_tidying, tidy
from storage.cache.index import load_index, snapshot_names
from storage.cache.lookup import find_keys
from storage.cache.packs import PACK_FILES, PACK_ID
from storage.cache.records import RunRecord, join_keys, list_runs
from storage.cache.store import SHELF_NAME, Store

UNCOMMITTED_GRACE = 3600  # seconds in which a pack without a marker may still be being written

_PACK_FILE = re.compile(rf"({SHELF_NAME})/({PACK_ID})/(.+)")
_HALF_WRITTEN = re.compile(r"((keys|shapes|values)/)?\.[^/]+\.partial")


@dataclass
class Collected:
    runs_kept: int = 0
    runs_forgotten: int = 0
    packs_dropped: int = 0
    packs_merged: int = 0
    rows_dropped: int = 0
    bytes_before: int = 0
    bytes_freed: int = 0  # of merged packs, in proportion to the rows left out


def runs_to_keep(runs: Sequence[RunRecord], *, keep: int, since: float) -> list[RunRecord]:
    """For each output folder: its last `keep` finished runs, and whatever began after them."""
    finished = defaultdict(list)
    for run in runs:
        if run.state == "finished":
            finished[run.out].append(run.started)
    oldest = {out: sorted(times)[-keep:][0] for out, times in finished.items()}
    return [run for run in runs if run.started >= max(since, oldest.get(run.out, 0))]


def collect_garbage(
    store: Store, *, now: float, keep: int = 1, since: float = 0, dry_run: bool = False
) -> Collected:
    store.require()
    # Packs are listed before runs, so the run that wrote any listed pack is seen too.
    sizes, files, newest = _survey(store)
    runs = list_runs(store)
    kept = runs_to_keep(runs, keep=keep, since=since)
    key_parts = {run.id: run.key_parts(store) for run in kept if run.shelves}
    report = Collected(len(kept), len(runs) - len(kept))
    for name, pack_bytes in sizes.items():
        shelf = store.shelf(name)
        index = load_index(shelf, may_write=False)
        needed = np.repeat([pack not in pack_bytes for pack in index.pack_ids], index.rows)
        needed = needed.astype(bool)
        for run in kept:
            if name in run.shelves:
                keys = join_keys([key_parts[run.id][part] for part in run.shelves[name]])
                needed |= find_keys(index.keys, keys.ravel()) >= 0
        tidying = plan_tidying(index, needed)
        abandoned = [
            pack
            for pack in pack_bytes.keys() - index.pack_ids
            if newest[pack] < now - UNCOMMITTED_GRACE
        ]
        merged = {pack: rows for group in tidying.merge for pack, rows in group.items()}
        rows = dict(zip(index.pack_ids, index.rows.tolist(), strict=True))
        report.packs_dropped += len(tidying.drop) + len(abandoned)
        report.packs_merged += len(merged)
        report.rows_dropped += sum(rows[pack] for pack in tidying.drop)
        report.rows_dropped += sum(int((~chosen).sum()) for chosen in merged.values())
        report.bytes_before += pack_bytes.total()
        report.bytes_freed += sum(pack_bytes[pack] for pack in tidying.drop + abandoned)
        report.bytes_freed += sum(int(pack_bytes[p] * (~r).mean()) for p, r in merged.items())
        if not dry_run:
            shelf.packs.delete([f"{pack}/{file}" for pack in abandoned for file in files[pack]])
            shelf.drop(abandoned)
            tidy(shelf, tidying)
            if not load_index(shelf).pack_ids:
                shelf.snapshots.delete(snapshot_names(shelf))
    if not dry_run:
        for run in runs:
            if run not in kept:
                run.forget(store)
    return report


def _survey(store: Store) -> tuple[dict[str, Counter[str]], dict[str, list[str]], dict[str, float]]:
    """Bytes by shelf and pack; each pack's half-written files; and its last change."""
    sizes: dict[str, Counter[str]] = defaultdict(Counter)
    half_written: dict[str, list[str]] = defaultdict(list)
    newest: dict[str, float] = defaultdict(float)
    for entry in (store.root / "packs").list():
        if match := _PACK_FILE.fullmatch(entry.name):
            shelf, pack, file = match.groups()
            if _HALF_WRITTEN.fullmatch(file):
                half_written[pack].append(file)
            elif file not in PACK_FILES:
                continue
            sizes[shelf][pack] += entry.size
            newest[pack] = max(newest[pack], entry.modified)
    return sizes, half_written, newest
