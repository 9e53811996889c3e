"""An output folder of very many files, of which a rerun writes only the missing and outdated.

One listing and the ledger tell which those are. A file is read only before it is replaced or
deleted, and stays if it is not as we wrote it.
"""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from storage.cache import find_keys
from storage.datasets import OUTPUT_MARKER
from storage.folder import Entry, Folder
from storage.folder.locations import is_url
from storage.outputs import MARKER_TEXT
from storage.outputs.ledger import RECORDS, ROW, UNKNOWN, Hashes, Ledger, State, hashed
from storage.outputs.shards import Shards, is_shard
from storage.outputs.unrecorded import MAPS_FILE
from storage.overlap import overlapped

# A worker records this much at a time, and holds it in memory until then.
GROUP_FILES = 512
GROUP_BYTES = 16 << 20

_LISTED = np.dtype([("name", "<u8"), ("image", "<u8"), ("size", "<u8")])


class Picture(NamedTuple):
    name: str
    source: int
    content: bytes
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
        list(overlapped(folder, lambda p: folder.write(p.name, p.content), free, ahead=8))


def _groups(pictures: Iterable[Picture]) -> Iterator[list[Picture]]:
    group, size = [], 0
    for picture in pictures:
        group.append(picture)
        size += len(picture.content)
        if len(group) == GROUP_FILES or size >= GROUP_BYTES:
            yield group
            group, size = [], 0
    yield group


class PictureFolder:
    """Files named `<depth subfolders>/<image>.<extension>`, and shards. Making one only reads."""

    def __init__(self, folder: Folder, depth: int) -> None:
        self.folder, self._depth, self.ledger = folder, depth, Ledger(folder)
        self._shards: list[Entry] = []
        self._obsolete: list[str] = []
        self._predates_ledger = False
        self._listed = np.fromiter(self._list(), _LISTED)
        if self._predates_ledger:
            self._adopt_all()

    @cached_property
    def shards(self) -> Shards:
        return Shards(self.ledger, self._shards)

    def states(self, names: Hashes, sources: Hashes) -> NDArray[np.uint8]:
        """Of the files that these sources should have been written to."""
        places = find_keys(names, self._listed["name"])
        states = np.where(places < 0, State.MISSING, State.DOUBTFUL).astype(np.uint8)
        first, count = self.ledger.find(names)
        known = np.flatnonzero((places >= 0) & (count == 1))
        rows = self.ledger.rows[first[known]]
        states[known[rows["source"] == sources[known]]] = State.CURRENT
        states[known[rows["size"] != self._listed["size"][places[known]]]] = State.CHANGED
        return states

    def settle(self, written: Hashes) -> int:
        """After the workers have ended. Returns how many of those files they left as they were."""
        if not (len(written) or self._predates_ledger):
            return 0
        recorded = self.ledger.settle(written)
        if self._predates_ledger:
            self.folder.write(OUTPUT_MARKER, MARKER_TEXT)
            self.folder.delete(self._obsolete)
            self._predates_ledger = False
        return int((~np.isin(written, recorded)).sum())

    def count_others(self, images: Hashes) -> int:
        """Our files and samples of any images but these."""
        return len(self._others(images)) + self.shards.count_others(images)

    def prune(self, images: Hashes) -> int:
        """Delete our unchanged files and samples of any images but these. Returns how many."""

        def is_ours(name: str) -> bool:
            with suppress(FileNotFoundError):
                return self.ledger.vouches_for(name, self.folder.read(name))
            return False

        gone = []
        if others := set(self._others(images).tolist()):
            names = [entry.name for entry in self.folder.list() if hashed(entry.name) in others]
            verdicts = overlapped(self.folder, is_ours, names)
            gone = [name for name, verdict in zip(names, verdicts, strict=True) if verdict]
            self.folder.delete(gone)
            self.ledger.settle(deleted=gone)
        return len(gone) + self.shards.prune(images)

    def _others(self, images: Hashes) -> Hashes:
        names = self._listed["name"][~np.isin(self._listed["image"], images)]
        return names[self.ledger.find(names)[1] > 0]

    def _list(self) -> Iterator[tuple[int, int, int]]:
        for entry in self.folder.list(skip=lambda subfolder: subfolder == RECORDS):
            name = entry.name
            if name.endswith((".png", ".jpg")):
                yield hashed(name), hashed(name.split("/", self._depth)[-1][:-4]), entry.size
            elif is_shard(name):
                self._shards.append(entry)
            elif name == OUTPUT_MARKER:
                self._predates_ledger = not entry.size
            elif name.endswith(MAPS_FILE):
                self._obsolete.append(name)

    def _adopt_all(self) -> None:
        """Whether a file with an unknown digest is ours is decided when it matters."""
        rows = np.full(len(self._listed), UNKNOWN, ROW)
        rows["name"], rows["size"] = self._listed["name"], self._listed["size"]
        shards = [(hashed(entry.name), UNKNOWN, UNKNOWN, entry.size) for entry in self._shards]
        rows = np.concatenate([rows, np.array(shards, ROW)])
        self.ledger.adopt(rows[self.ledger.find(rows["name"])[1] == 0])
