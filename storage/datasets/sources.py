"""A source of images, scanned at once or, at any size, in pieces on many workers.

Files whose names could match have the same core, such as "a" for "A.jpg" and "a_mask.png". The
listings are spilled by the hash of the core, so each part of the spill can be scanned on its own.
"""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from tempfile import TemporaryDirectory
from typing import Any, Protocol, TypeVar

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from storage.arrow import from_numpy
from storage.datasets import naming, words
from storage.datasets.columns import Columns
from storage.datasets.data_files import find_data_files
from storage.datasets.findings import Findings
from storage.datasets.folders import TooManyFiles, Walk
from storage.datasets.ids import IdRow, Repeat, refuse_repeats, repeats_among
from storage.datasets.manifest import BucketWalk, ManifestWalk
from storage.datasets.poll import Poll, settle
from storage.datasets.scanning import Dataset, Scan
from storage.datasets.shards import Indexes, ShardWalk
from storage.errors import BadInput
from storage.folder import Folder
from storage.folder.locations import file_name, split_name
from storage.folder.redaction import without_secrets
from storage.parts import PLACE, SortedFile, Spill, all_parts, depth_for

Value = TypeVar("Value")

_MOST_AT_ONCE = 100_000  # files
_MOST_STREAMED = 64 << 20  # bytes of new shards that a scan in one piece reads
_TAG = re.compile(r"~[0-9a-f]{12}")


class OnWorkers(Protocol):
    """Makes some calls, under a name that says what they do, and gives their results in order."""

    def __call__(self, name: str, calls: Sequence[Callable[[], Value]], /) -> list[Value]: ...


@dataclass(frozen=True)
class Source:
    """Where a data set is. Without `images`, the masks are its rows.

    `maps` gives each method's folder of ready maps. The subfolders in `exclude` are left out.
    With `may_lack_maps`, a method that has no map at all for it is noted, and is no error.
    """

    images: str | None
    masks: str | None = None
    maps: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()
    may_lack_maps: bool = False
    columns: Columns = field(default_factory=Columns, kw_only=True)
    indexes: Indexes = field(default_factory=Indexes, kw_only=True)

    @property
    def name(self) -> str:
        return naming.dataset_name(Folder(self.images or self.masks or "").url)

    def walks(self) -> dict[str, Walk]:
        """What there is to list, by its role."""
        walks = {f"maps:{method}": Walk(folder) for method, folder in self.maps.items()}
        if self.images is None:
            return walks | {"mask": Walk(self.masks or "")}
        walks["image"] = self._walk_of_images(Folder(self.images).url)
        if self.masks is not None and Folder(self.masks) != Folder(self.images):
            walks["mask"] = Walk(self.masks, [self.images, *self.exclude])
        return walks

    def _walk_of_images(self, url: str) -> Walk:
        if not (files := find_data_files(walk := Walk(url, self.exclude))):
            if any(self.columns):
                shown = without_secrets(url)
                raise BadInput(f"{shown} is neither a catalogue nor shards, so it has no columns")
            return walk
        shards = ShardWalk(url, shards=files, columns=self.columns, indexes=self.indexes)
        if shards.has_pictures():
            return shards
        return ManifestWalk(url, files=files, columns=self.columns)

    def scan(self, most_files: int | None = None, *, enough: int | None = None) -> Dataset:
        """Finds all files in this process. Shards after the first `enough` images stay unread.

        With `most_files`, a longer listing raises `TooManyFiles`, and so do large new shards.
        """
        if most_files is None:
            return self._scan_any_size(enough or math.inf)
        return self._scan_at_once(most_files, _MOST_STREAMED, math.inf)

    def _scan_at_once(self, most_files: int, most_bytes: float, enough: float) -> Dataset:
        walks = self.walks()
        if isinstance(walk := walks.get("image"), ShardWalk):
            walk.most_bytes, walk.enough = most_bytes, enough

        def read(role: str) -> list[Any]:
            entries = list(islice(walks[role], most_files + 1))
            if len(entries) > most_files:
                raise TooManyFiles
            if role == "image" and self.columns.id:
                refuse_repeats([repeats_among(entries)])
            return entries

        return Scan(walks, self.masks, read, Poll(), may_lack_maps=self.may_lack_maps).dataset()

    def _scan_any_size(self, enough: float) -> Dataset:
        """A large source goes piece by piece, so that memory holds little more than its table."""
        with suppress(TooManyFiles):
            return self._scan_at_once(_MOST_AT_ONCE, math.inf, enough)
        with TemporaryDirectory() as scratch:
            pieces = split(
                self, Folder(scratch), lambda _, calls: [c() for c in calls], _MOST_AT_ONCE
            )
            table = pa.concat_tables(piece.scan().table for piece in pieces)
        return Dataset(table.sort_by("name"), sum((piece.findings for piece in pieces), Findings()))


@dataclass(frozen=True, repr=False)
class Piece:
    """A share of a source's images, which may be empty. It is small, and pickles."""

    count: int
    findings: Findings
    rows: Spill

    def scan(self) -> Dataset:
        """Its rows of the table that `Source.scan` gives."""
        return Dataset(self.rows.read("").drop_columns(PLACE), self.findings)


def split(
    source: Source, scratch: Folder, on_workers: OnWorkers, most_files: int, workers: int = 1
) -> list[Piece]:
    """Scans a source in pieces of about `most_files` files or fewer, and keeps them in `scratch`.

    A folder on a disk, or a set of data files, is listed by up to `workers` calls at once.
    The caller does nothing for each file, and deletes `scratch` once the pieces have been read.
    """
    spill, walks = Spill(scratch), source.walks()
    if isinstance(manifest := walks.get("image"), ManifestWalk):
        walks["bucket"] = BucketWalk(manifest.url, files=manifest.files, columns=manifest.columns)
    cores = _Cores((), has_tags=bool(source.masks or source.maps))
    shares = [(role, share) for role, walk in walks.items() for share in walk.shares(workers)]
    calls = [partial(_list, share, spill, cores, most_files) for _, share in shares]
    listed: dict[str, _Listed] = {}
    for (role, _), each in zip(shares, on_workers("list", calls), strict=True):
        listed[role] = listed[role] + each if role in listed else each
    parts = all_parts(depth_for(max(sum(each.count for each in listed.values()), 1), most_files))
    if source.columns.id:
        _check_ids(listed["image"], parts, on_workers)
    while True:
        polls, outcomes = _scan_until_agreed(source, listed, parts, on_workers)
        if not (new := [affix for affix in polls[0].affixes if affix not in cores.affixes]):
            break
        cores = replace(cores, affixes=[*cores.affixes, *new])
        for role, each in listed.items():
            files = on_workers("list", [partial(_respill, each, part, cores) for part in parts])
            listed[role] = replace(each, spill=spill.having(files))
    if errors := [outcome for outcome in outcomes if isinstance(outcome, BadInput)]:
        raise errors[0]
    return [outcome for outcome in outcomes if isinstance(outcome, Piece)]


@dataclass(frozen=True)
class _Cores:
    affixes: words.Affixes  # that matching has found, as in "a_HS.png"
    has_tags: bool  # whether files may be named after the hash that tells equal names apart

    def places(self, paths: Iterable[str]) -> pa.Array:
        files: Iterable[str] = (file_name(*split_name(path)) for path in paths)
        if self.has_tags:
            files = (_TAG.sub("", file) for file in files)
        cores = (words.core(self.affixes, file).encode(errors="replace") for file in files)
        return from_numpy(np.fromiter(map(xxh3_64_intdigest, cores), np.uint64))


@dataclass(frozen=True, repr=False)
class _Listed:
    walk: Walk
    spill: Spill
    count: int

    def __add__(self, other: "_Listed") -> "_Listed":
        spill = self.spill.having(other.spill.files)
        return _Listed(self.walk + other.walk, spill, self.count + other.count)

    def entries(self, part: str) -> list[Any]:
        return _entries(self.spill, self.walk.kind, part)


def _list(walk: Walk, spill: Spill, cores: _Cores, most_files: int) -> _Listed:
    files: list[SortedFile] = []
    entries, count = iter(walk), 0
    while (chunk := list(islice(entries, most_files))) or not files:
        files.append(_write(spill, walk, chunk, cores))
        count += len(chunk)
    return _Listed(walk, spill.having(files), count)


def _respill(listed: _Listed, part: str, cores: _Cores) -> SortedFile:
    return _write(listed.spill, listed.walk, listed.entries(part), cores)


def _write(spill: Spill, walk: Walk, entries: Sequence[Any], cores: _Cores) -> SortedFile:
    return _spilled(spill, walk.kind, entries, cores.places(map(walk.location, entries)))


def _spilled(spill: Spill, kind: Any, entries: Sequence[Any], places: pa.Array) -> SortedFile:
    kinds = {str: pa.string(), int: pa.int64(), bool: pa.bool_()}
    columns = {
        name: pa.array([entry[at] for entry in entries], kinds[of_field])
        for at, (name, of_field) in enumerate(kind.__annotations__.items())
    }
    return spill.write(pa.table(columns | {PLACE: places}))


def _check_ids(listed: _Listed, parts: Sequence[str], on_workers: OnWorkers) -> None:
    """The rows are divided once more, so that equal ids meet."""
    files = on_workers("list", [partial(_spill_ids, listed, part) for part in parts])
    by_id = replace(listed.spill, files=files)
    refuse_repeats(on_workers("scan", [partial(_repeats_in, by_id, part) for part in parts]))


def _spill_ids(listed: _Listed, part: str) -> SortedFile:
    rows = [IdRow(row.id, row.number, row.file) for row in listed.entries(part) if row.id]
    places = np.fromiter((xxh3_64_intdigest(row.id.encode()) for row in rows), np.uint64)
    return _spilled(listed.spill, IdRow, rows, from_numpy(places))


def _repeats_in(by_id: Spill, part: str) -> tuple[int, list[Repeat]]:
    return repeats_among(_entries(by_id, IdRow, part))


def _entries(spill: Spill, kind: Any, part: str) -> list[Any]:
    columns = spill.read(part).drop_columns(PLACE).columns
    return list(map(kind._make, zip(*(column.to_pylist() for column in columns), strict=True)))


def _scan_until_agreed(
    source: Source, listed: Mapping[str, _Listed], parts: Sequence[str], on_workers: OnWorkers
) -> tuple[list[Poll], list[Piece | BadInput]]:
    settled: list[Any] = []
    scanned: dict[int, tuple[Poll, Piece | BadInput]] = {}
    pending = list(range(len(parts)))
    while pending:
        calls = [partial(_scan, source, listed, parts[at], tuple(settled)) for at in pending]
        scanned.update(zip(pending, on_workers("scan", calls), strict=True))
        pending = settle(polls := [poll for poll, _ in scanned.values()], settled)
    return polls, [outcome for _, outcome in scanned.values()]


def _scan(
    source: Source, listed: Mapping[str, _Listed], part: str, settled: Sequence[Any]
) -> tuple[Poll, Piece | BadInput]:
    """An error is returned, since it may follow from a wrong guess."""
    poll = Poll(settled)
    walks = {role: each.walk for role, each in listed.items()}
    is_first = not part.strip("0")
    try:
        dataset = Scan(
            walks,
            source.masks,
            lambda role: listed[role].entries(part),
            poll,
            is_first,
            source.may_lack_maps,
        ).dataset()
    except BadInput as error:
        return poll, error
    spill, count = replace(next(iter(listed.values())).spill, files=()), len(dataset.table)
    file = spill.write(dataset.table.append_column(PLACE, from_numpy(np.zeros(count, np.uint64))))
    return poll, Piece(count, dataset.findings, spill.having([file]))
