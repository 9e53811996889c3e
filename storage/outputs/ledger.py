"""The record of what we wrote into an output folder, so that no other file is ever replaced.

A file is ours while its content has a digest that the ledger holds for its name. Times play no
part, so a folder may be copied, or moved to a bucket. A row is recorded before its file appears,
so what a killed command wrote is known too. Each writer adds a file of its own, with no lock, and
`settle` merges them. A large run keeps a subfolder for each of its parts.
"""

import io
from collections.abc import Iterable
from contextlib import suppress
from enum import IntEnum
from functools import partial
from typing import Any, BinaryIO, TypeAlias

import numpy as np
import xxhash
from numpy.typing import NDArray

from storage.cache.packs import new_id
from storage.cache.sealing import BrokenSeal, seal_arrays, unseal_arrays
from storage.datasets.folders import RECORDS
from storage.folder import Entry, Folder, stat_file
from storage.folder.entry import Replaced
from storage.folder.ranges import RangeReader
from storage.outputs.unrecorded import has_our_encoding
from storage.overlap import overlapped

LEDGER = f"{RECORDS}/ledger"
UNKNOWN = 0  # the source or the digest of a file that has none on record

Hashes: TypeAlias = NDArray[np.uint64]
Rows: TypeAlias = NDArray[np.void]
# `name` is a hash too, and `source` is one of all that the file was made from.
ROW = np.dtype([("name", "<u8"), ("source", "<u8"), ("digest", "<u8"), ("size", "<u8")])

_READ_BYTES = 8 << 20


class State(IntEnum):
    """Of a file that is wanted."""

    MISSING = 0
    CHANGED = 1  # by someone else
    DOUBTFUL = 2  # to be written again, if its content shows it to be ours


def hashed(content: str | bytes) -> int:
    if isinstance(content, str):
        content = content.encode(errors="surrogateescape")
    return xxhash.xxh3_64_intdigest(content)


def hashes_of(texts: Iterable[str | bytes]) -> Hashes:
    return np.fromiter(map(hashed, texts), np.uint64)


def digest_of_file(url: str, entry: Entry) -> int:
    """`hashed` of the content, of which only a few megabytes are in memory at a time."""
    file, digest = RangeReader(url, entry), xxhash.xxh3_64()
    while part := file.read(_READ_BYTES):
        digest.update(part)
    return digest.intdigest()


def read_rows(folder: Folder, name: str) -> Rows:
    # Without their rows, files count as someone else's, which loses nothing.
    with suppress(FileNotFoundError, BrokenSeal):
        return unseal_arrays(folder.read(name))["rows"]
    return np.empty(0, ROW)


class HashingWriter(io.RawIOBase):
    """Passes what is written on to a file, and gives that file's row."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._digest, self._size = file, xxhash.xxh3_64(), 0

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._digest.update(data)
        self._size += (count := self._file.write(data))
        return count

    def row(self, name: str) -> tuple[int, int, int, int]:
        return hashed(name), UNKNOWN, self._digest.intdigest(), self._size


class Ledger:
    """A name has several rows while it is not known which of them reached the folder."""

    def __init__(self, folder: Folder, rows: Rows | None = None, part: str = "") -> None:
        """Reads the ledger of a part and of those inside it, unless its `rows` are given."""
        self.folder, self.part = folder, part
        self._files = folder / "/".join([LEDGER, *part])
        self._read: set[str] = set()
        self._intact: dict[str, str] = {}  # the versions of files that were found to be ours
        self._hold(self._unread() if rows is None else rows)

    def only(self, names: Hashes) -> "Ledger":
        """The part that a worker needs, at a cost that hardly depends on the rest."""
        first, count = self.find(names)
        starts = np.repeat(first - (np.cumsum(count) - count), count)
        return Ledger(self.folder, self.rows[starts + np.arange(len(starts))], self.part)

    def find(self, names: Hashes) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
        """For each name, where its rows start and how many there are."""
        first = np.searchsorted(self._names, names)
        return first, np.searchsorted(self._names, names, side="right") - first

    def sole_rows(self, names: Hashes) -> Rows:
        """For each name its row, which is all `UNKNOWN` unless there is exactly one."""
        first, count = self.find(names)
        rows = np.full(len(names), UNKNOWN, ROW)
        rows[count == 1] = self.rows[first[count == 1]]
        return rows

    def digests(self, name: str) -> list[int]:
        (first,), (count,) = self.find(hashes_of([name]))
        return self.rows["digest"][first : first + count].tolist()

    def vouches_for(self, name: str, content: bytes) -> bool:
        digests = self.digests(name)
        return hashed(content) in digests or (UNKNOWN in digests and has_our_encoding(content))

    def may_replace(self, name: str) -> bool:
        """Whether the file is missing, or as we wrote it. It is read once for each version."""
        while True:
            try:
                return self._is_intact(name)
            except FileNotFoundError:
                return True
            except Replaced:  # by another command, while it was read
                continue

    def record(self, rows: Any) -> None:
        """Call this before the files appear."""
        if len(rows):
            self._write_file(np.array(rows, ROW))

    def adopt(self, rows: Any) -> None:
        """Take files that exist for ours. It lasts from the next `settle` on."""
        self._hold(np.concatenate([self.rows, np.array(rows, ROW)]))

    def settle(self, written: Hashes | None = None, deleted: Iterable[str] = ()) -> Hashes:
        """Merge the files. Returns the names that were recorded since the ledger was read.

        Of those, the `written` ones are known to have appeared, and lose their earlier rows.
        """
        new = self._unread()
        replaced = new["name"][:0] if written is None else written[np.isin(written, new["name"])]
        rows = np.concatenate([self.rows[~np.isin(self._names, replaced)], new])
        self._hold(rows[~np.isin(rows["name"], hashes_of(deleted))])
        merged, self._read = self._read, {self._write_file(self.rows)}
        self._files.delete(merged)
        return new["name"]

    def _is_intact(self, name: str) -> bool:
        url, digests = f"{self.folder.url}/{name}", self.digests(name)
        entry = stat_file(url)
        if self._intact.get(name) == entry.version:
            return True
        if UNKNOWN in digests:
            is_ours = self.vouches_for(name, self.folder.read(name))
        else:
            is_ours = bool(digests) and digest_of_file(url, entry) in digests
        if is_ours:
            self._intact[name] = entry.version
        return is_ours

    def _hold(self, rows: Rows) -> None:
        rows = rows[np.lexsort([rows["digest"], rows["name"]])]
        self.rows = np.concatenate([rows[:1], rows[1:][rows[1:] != rows[:-1]]])
        self._names = np.ascontiguousarray(self.rows["name"])

    def _write_file(self, rows: Rows) -> str:
        self._files.write(name := f"{new_id()}.npz", seal_arrays({"rows": rows}))
        return name

    def _unread(self) -> Rows:
        """Lists again until nothing is new, as another command may be merging the files."""
        read: list[Rows] = [np.empty(0, ROW)]
        while names := {e.name for e in self._files.list() if e.name.endswith(".npz")} - self._read:
            self._read |= names
            read += (new := list(overlapped(self._files, partial(read_rows, self._files), names)))
            if all(map(len, new)):
                break
        return np.concatenate(read)
