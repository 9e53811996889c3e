"""An output folder of very many files, of which a rerun writes only the missing and outdated.

One listing and the ledger tell which those are. A file is read only before it is replaced or
deleted, and stays if it is not as we wrote it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import compress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from storage.arrow import from_numpy, from_texts, to_numbers
from storage.cache import find_keys
from storage.datasets import OUTPUT_MARKER
from storage.folder import Entry, Folder
from storage.folder.locations import is_url
from storage.outputs import MARKER_TEXT
from storage.outputs.ledger import (
    LEDGER,
    RECORDS,
    ROW,
    UNKNOWN,
    Hashes,
    Ledger,
    State,
    hashed,
    hashes_of,
    read_rows,
)
from storage.outputs.shard_folder import is_shard
from storage.outputs.unrecorded import MAPS_FILE
from storage.overlap import overlapped

# A worker records this much at a time, and holds it in memory until then.
GROUP_FILES = 512
GROUP_BYTES = 16 << 20


class Picture(NamedTuple):
    name: str
    source: int
    content: bytes  # if empty, the ledger notes that there is to be no file
    is_listed: bool  # whether the folder had a file of that name


def write_pictures(ledger: Ledger, pictures: Iterable[Picture]) -> None:
    """On a worker. What may not be replaced is left out of the ledger, which tells the driver."""
    folder = ledger.folder

    def may_write(picture: Picture) -> bool:
        # A disk is quick to ask, and may take two names for one.
        if picture.is_listed or not is_url(folder.url):
            with suppress(FileNotFoundError):
                found = folder.read(picture.name)
                return found == picture.content or ledger.vouches_for(picture.name, found)
        return True

    for group in _groups(pictures):
        verdicts = overlapped(folder, may_write, group, ahead=8)
        free = [picture for picture, is_free in zip(group, verdicts, strict=True) if is_free]
        ledger.record([(hashed(p.name), p.source, hashed(p.content), len(p.content)) for p in free])
        files = [picture for picture in free if picture.content]
        list(overlapped(folder, lambda p: folder.write(p.name, p.content), files, ahead=8))
        if outdated := [p.name for p in free if p.is_listed and not p.content]:
            folder.delete(outdated)


def _groups(pictures: Iterable[Picture]) -> Iterator[list[Picture]]:
    group, size = [], 0
    for picture in pictures:
        group.append(picture)
        size += len(picture.content)
        if len(group) == GROUP_FILES or size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group


@dataclass
class Survey:
    """What a folder holds beside its pictures, for a run whose parts have this `depth`."""

    folder: Folder
    depth: int = 0
    shards: list[Entry] = field(default_factory=list)
    inherited: list[str] = field(default_factory=list)  # the ledger's files of larger parts
    obsolete: list[str] = field(default_factory=list)
    predates_ledger: bool = False

    def pictures(self) -> Iterator[Entry]:
        """List the folder, and note all else."""
        for entry in self.folder.list(skip=lambda name: name == RECORDS and not self.depth):
            if (name := entry.name).startswith(f"{RECORDS}/"):
                is_ledger = name.startswith(LEDGER) and name.endswith(".npz")
                if is_ledger and len(_part_of(name)) < self.depth:
                    self.inherited.append(name)
            elif name.endswith((".png", ".jpg", ".webp", ".avif")):
                yield entry
            elif is_shard(name):
                self.shards.append(entry)
            elif name == OUTPUT_MARKER:
                self.predates_ledger = not entry.size
            elif name.endswith(MAPS_FILE):
                self.obsolete.append(name)

    def close(self) -> None:
        """Once every part has settled its ledger."""
        if self.predates_ledger:
            self.folder.write(OUTPUT_MARKER, MARKER_TEXT)
        self.folder.delete([*self.inherited, *self.obsolete])


class PictureFolder:
    """One part of the files named `<depth folders>/<image>.<extension>`. Making one only reads."""

    def __init__(self, survey: Survey, listed: pa.Table, depth: int, part: str = "") -> None:
        """`listed` is a `listing_table` of the part's pictures."""
        self.folder, self.survey, self._names = survey.folder, survey, listed["name"]
        self.ledger, self._depth = Ledger(survey.folder, part=part), depth
        self._hashes = hashes_of(self._names.to_pylist())
        self._sizes = to_numbers(listed["size"], np.uint64)
        shards = [] if part.strip("0") else survey.shards  # the first part keeps their rows
        names = np.concatenate([self._hashes, hashes_of(entry.name for entry in shards)])
        for name in survey.inherited:
            if part.startswith(_part_of(name)):
                rows = read_rows(self.folder, name)
                self.ledger.adopt(rows[np.isin(rows["name"], names)])
        if survey.predates_ledger:  # whether such a file is ours is decided when it matters
            rows = np.full(len(names), UNKNOWN, ROW)
            rows["name"], rows["size"] = names, [*self._sizes, *(entry.size for entry in shards)]
            self.ledger.adopt(rows[self.ledger.find(names)[1] == 0])

    def states(self, names: Hashes) -> NDArray[np.uint8]:
        """Of wanted files. The ledger's `sole_rows` tell which doubtful ones are current."""
        found, rows = find_keys(names, self._hashes), self.ledger.sole_rows(names)
        is_missing = (found < 0) & ~self.is_empty(names)
        states = np.where(is_missing, State.MISSING, State.DOUBTFUL).astype(np.uint8)
        known = np.flatnonzero((found >= 0) & (rows["name"] != UNKNOWN))
        states[known[rows["size"][known] != self._sizes[found[known]]]] = State.CHANGED
        return states

    def is_empty(self, names: Hashes) -> NDArray[np.bool_]:
        """Whether a picture was made and came out empty, so that it has no file."""
        return self.ledger.sole_rows(names)["digest"] == hashed(b"")

    def settle(self, written: Hashes) -> int:
        """After the workers have ended. Returns how many of those files they left as they were."""
        if not (len(written) or self.survey.predates_ledger or self.survey.inherited):
            return 0
        return int((~np.isin(written, self.ledger.settle(written))).sum())

    def count_others(self, images: Hashes) -> int:
        """Our files of any images but these."""
        return len(self._others(images))

    def prune(self, images: Hashes) -> int:
        """Delete our unchanged files of any images but these. Returns how many."""

        def is_ours(name: str) -> bool:
            with suppress(FileNotFoundError):
                return self.ledger.vouches_for(name, self.folder.read(name))
            return False

        names = self._others(images)
        if gone := list(compress(names, overlapped(self.folder, is_ours, names))):
            self.folder.delete(gone)
            self.ledger.settle(deleted=gone)
        return len(gone)

    def _others(self, images: Hashes) -> list[str]:
        names = self._names.to_pylist()
        is_other = find_keys(hashes_of(image_of(name, self._depth) for name in names), images) < 0
        return list(compress(names, is_other & (self.ledger.find(self._hashes)[1] > 0)))


def _part_of(ledger_file: str) -> str:
    """Each digit of a part is a subfolder of the ledger."""
    return "".join(ledger_file.removeprefix(LEDGER).split("/")[:-1])


def image_of(name: str, depth: int) -> str:
    return name.split("/", depth)[-1].rpartition(".")[0]


def listing_table(entries: Iterable[Entry]) -> pa.Table:
    listed = [entry[:2] for entry in entries]
    sizes = np.fromiter((size for _, size in listed), np.uint64)
    return pa.table({"name": from_texts(name for name, _ in listed), "size": from_numpy(sizes)})
