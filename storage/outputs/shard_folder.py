"""A folder of exported shards, which a later export changes only where samples have changed.

Each shard has an index of its samples, so a rerun reads no shard. Workers leave what is new as
hidden *pieces*. `apply` then makes shards of them: one for each shard of the input, under its
name, and for all other images `shard-000000`, `shard-000001` and so on.
"""

import heapq
import io
import pickle
import re
import secrets
import tarfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, count, groupby, islice
from posixpath import splitext
from tempfile import TemporaryFile
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from storage.cache.sealing import BrokenSeal, seal_arrays, unseal_arrays
from storage.datasets import OUTPUT_MARKER
from storage.folder import Folder, stat_file
from storage.folder.ranges import ReadAhead
from storage.outputs.ledger import RECORDS, UNKNOWN, HashingWriter, Ledger, Rows, hashed, hashes_of
from storage.outputs.shard_formats import PARQUET, TAR, Sample, read_samples, write_samples
from storage.overlap import overlapped
from storage.parts import SHARD_PREFIX, Places

MOST_SAMPLES, MOST_BYTES = 10_000, 256 << 20  # of a numbered shard
PIECES = f"{RECORDS}/pieces"

_INDEXES = f"{RECORDS}/shards"
_NUMBERED = re.compile(r"(.*/)?shard-(\d{6})(\.tar|\.parquet)")
_ABANDONED_SECONDS = 7 * 86400


class IndexRow(NamedTuple):
    sample: int  # see `sample_hash`
    image: int  # the hash of its name
    place: int
    source: int  # a hash of all that it was made from
    position: int  # by which it is ordered
    size: int
    is_numbered: bool  # whether it belongs in a numbered shard


INDEX = np.dtype([(name, "?" if name == "is_numbered" else "<u8") for name in IndexRow._fields])
Indexed: TypeAlias = tuple[IndexRow, Sample]


class Piece(NamedTuple):
    shard: str  # see `shard_for`
    part: str
    name: str
    wanted: np.ndarray  # the numbers of some of its samples


@dataclass
class Changes:
    """What is to become of a folder. Those of all partitions add up."""

    pieces: list[Piece] = field(default_factory=list)
    losses: list[tuple[str, np.ndarray]] = field(default_factory=list)  # as a piece's `wanted`

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(self.pieces + other.pieces, self.losses + other.losses)


def is_shard(name: str) -> bool:
    return name.endswith((TAR, PARQUET))


def holds_shards(folder: Folder) -> bool:
    """Or may do so, since version 0.1 kept no index of them."""
    return _predates_ledger(folder) or any(folder.list(_INDEXES))


def sample_hash(subfolder: str, ending: str, name: str, light_kind: str, light: float) -> int:
    """What tells a sample from all others in a folder. `subfolder` is "" or ends in a slash."""
    return hashed(f"{ending}/{subfolder}{light_kind}/{light:g}/{name}")


def shard_for(name: str, ending: str) -> tuple[str, str]:
    """The shard for an image's samples, or only the ending of a numbered one. And their key."""
    if in_shard := SHARD_PREFIX.match(name):
        ending, name = f"{in_shard[1]}{in_shard[2] or ''}{ending}", name[in_shard.end() :]
    folder, slash, base = name.rpartition("/")
    return ending, folder + slash + base.replace(".", "%2E")


class ShardFolder:
    """Our shards in it. One that someone has changed stays, and so do all its samples."""

    def __init__(
        self, folder: Folder, depth: int, places_of: Callable[[Iterable[str]], Places]
    ) -> None:
        """`depth` counts the subfolders above a shard, other than those of the input.

        `places_of` takes the names that images have as files.
        """
        self.folder, self._depth, self._places_of = folder, depth, places_of
        self.ledger = Ledger(folder)
        self._written: list[str] = []
        self._deleted: list[str] = []
        listed = folder.list(skip=lambda subfolder: subfolder == RECORDS)
        entries = sorted(entry for entry in listed if is_shard(entry.name))
        if _predates_ledger(folder):  # whether such a file is ours is decided when it matters
            unknown = [entry for entry in entries if not self.ledger.digests(entry.name)]
            self.ledger.adopt([(hashed(e.name), UNKNOWN, UNKNOWN, e.size) for e in unknown])
        self.names = [entry.name for entry in entries]

    def is_ours(self, shard: str) -> bool:
        """Whether it is missing, or as we wrote it."""
        return self.ledger.may_replace(shard)

    def index(self, shard: str) -> Rows:
        """One that is lost is made again from its shard."""
        if not self.ledger.digests(shard):
            return np.empty(0, INDEX)
        with suppress(FileNotFoundError, BrokenSeal):
            index = _read_index(self.folder, _index_name(shard))
            if index.dtype == INDEX:
                return index
        subfolder, ending = "".join(f"{at}/" for at in shard.split("/")[: self._depth]), _end(shard)

        def row(position: int, sample: Sample) -> IndexRow:
            name, is_numbered = sample.name, shard_for(sample.name, ending)[0] == ending
            own = sample_hash(subfolder, ending, name, sample.light_kind, sample.light)
            (place,) = self._places_of([name])
            return IndexRow(own, hashed(name), place, UNKNOWN, position, 1, is_numbered)

        rows = []
        # Someone may have packed it otherwise.
        with suppress(tarfile.TarError, pa.ArrowException, KeyError, TypeError, ValueError):
            rows = [row(*each) for each in enumerate(self._read(shard))]
        return self._write_index(shard, rows)

    def apply(self, changes: Changes) -> None:
        """New samples appear before old ones go, so a kill loses none, and a rerun tidies up."""
        pieces, lost = defaultdict(list), defaultdict(set)
        for piece in sorted(changes.pieces, key=lambda piece: piece[:3]):
            pieces[piece.shard].append(piece)
        for shard, numbers in changes.losses:
            lost[shard].update(numbers.tolist())
        if not (pieces or lost):
            return
        for ending in [shard for shard in pieces if _is_only_ending(shard)]:
            self._add_numbered(ending, self._from_pieces(pieces.pop(ending)))
        renew = partial(self._renew, pieces, lost)
        list(overlapped(self.folder, renew, sorted(pieces.keys() | lost.keys()), 4))
        self._close_gaps()
        self.ledger.settle(hashes_of(self._written), set(self._deleted).difference(self.names))

    def _add_numbered(self, ending: str, samples: Iterator[Indexed]) -> None:
        free = (n for n in map(partial(_numbered, ending), count()) if n not in self.names)
        for first in samples:
            self._write(next(free), _one_shard_of(chain([first], samples)))

    def _renew(self, pieces: dict[str, list[Piece]], lost: dict[str, set[int]], shard: str) -> None:
        if not self.is_ours(shard):
            return
        held = self._indexed(shard) if shard in self.names else ()
        kept = (each for number, each in enumerate(held) if number not in lost.get(shard, ()))
        new = self._from_pieces(pieces.get(shard, ()))
        samples = heapq.merge(kept, new, key=lambda each: each[0].position)
        if first := next(samples, None):
            self._write(shard, chain([first], samples))
        else:
            self._delete(shard)

    def _close_gaps(self) -> None:
        """The last shard takes the number of one that has lost all its samples."""
        for gap in sorted(self._deleted):
            if (lost := _NUMBERED.fullmatch(gap)) and gap not in self.names:
                others = filter(None, map(_NUMBERED.fullmatch, self.names))
                last = max((m[0] for m in others if m.group(1, 3) == lost.group(1, 3)), default="")
                if last > gap and self.index(last)["is_numbered"].any() and self.is_ours(last):
                    self._write(gap, self._indexed(last))
                    self._delete(last)

    def _from_pieces(self, pieces: Iterable[Piece]) -> Iterator[Indexed]:
        """By position within each part.

        A batch may hold images from all over its part. A temporary file puts them in order, so
        that each piece is read once, and only one is in memory.
        """
        for _, of_part in groupby(pieces, lambda piece: piece.part):
            with TemporaryFile() as spool:
                order: list[tuple[int, int, IndexRow]] = []
                for piece in of_part:
                    index = _read_index(self.folder, f"{piece.name}.npz")[piece.wanted]
                    samples = list(read_samples(io.BytesIO(self.folder.read(piece.name)), PARQUET))
                    for number, row in zip(piece.wanted.tolist(), _as_rows(index), strict=True):
                        order.append((row.position, spool.tell(), row))
                        pickle.dump(samples[number], spool)
                for _, start, row in sorted(order):
                    spool.seek(start)
                    yield row, pickle.load(spool)

    def _indexed(self, shard: str) -> Iterator[Indexed]:
        return zip(_as_rows(self.index(shard)), self._read(shard), strict=True)

    def _read(self, shard: str) -> Iterator[Sample]:
        url = f"{self.folder.url}/{shard}"
        return read_samples(ReadAhead(url, stat_file(url)), _end(shard))

    def _write(self, shard: str, samples: Iterable[Indexed]) -> None:
        rows: list[IndexRow] = []
        with self.folder.writer(shard) as file:
            write_samples(hashing := HashingWriter(file), _end(shard), _noting(rows, samples))
            self.ledger.record([hashing.row(shard)])
            self.folder.delete([_index_name(shard)])  # which must never tell of another version
        self._write_index(shard, rows)
        self._written.append(shard)
        if shard not in self.names:
            self.names.append(shard)

    def _write_index(self, shard: str, rows: list[IndexRow]) -> Rows:
        index = np.array(rows, INDEX)
        self.folder.write(_index_name(shard), seal_arrays({"index": index}))
        return index

    def _delete(self, shard: str) -> None:
        self.folder.delete([_index_name(shard), shard])
        self._deleted.append(shard)
        self.names.remove(shard)


@dataclass(frozen=True)
class Pieces:
    """Those of one export, each with an index. A piece holds what one batch has for one shard."""

    folder: Folder
    token: str = field(default_factory=lambda: secrets.token_hex(8))

    def write(self, part: str, shard: str, samples: Iterable[Indexed]) -> None:
        name, rows = f"{PIECES}/{self.token}/part{part}/{secrets.token_hex(8)}", list[IndexRow]()
        with self.folder.writer(name) as file:
            write_samples(file, PARQUET, _noting(rows, samples))
        about = {"index": np.array(rows, INDEX), "shard": np.array([shard])}
        self.folder.write(f"{name}.npz", seal_arrays(about))

    def of_part(self, part: str) -> Iterator[tuple[str, str, Rows]]:
        """The name, the shard and the index of each."""
        listed = self.folder.list(f"{PIECES}/{self.token}/part{part}")
        names = sorted(entry.name for entry in listed if entry.name.endswith(".npz"))
        for name, data in zip(names, overlapped(self.folder, self.folder.read, names), strict=True):
            about = unseal_arrays(data)
            yield name.removesuffix(".npz"), str(about["shard"][0]), about["index"]

    def clear(self) -> None:
        """Also those that a killed export has left, once no export can still be using them."""
        long_ago = time.time() - _ABANDONED_SECONDS
        listed = self.folder.list(PIECES)
        self.folder.delete(
            [e.name for e in listed if self.token in e.name or e.modified < long_ago]
        )


def _read_index(folder: Folder, name: str) -> Rows:
    return unseal_arrays(folder.read(name))["index"]


def _as_rows(index: Rows) -> Iterator[IndexRow]:
    return map(IndexRow._make, index.tolist())


def _noting(rows: list[IndexRow], samples: Iterable[Indexed]) -> Iterator[Sample]:
    for row, sample in samples:
        rows.append(row)
        yield sample


def _one_shard_of(samples: Iterator[Indexed]) -> Iterator[Indexed]:
    size = 0
    for row, sample in islice(samples, MOST_SAMPLES):
        yield row, sample
        if (size := size + len(sample.content)) >= MOST_BYTES:
            return


def _is_only_ending(shard: str) -> bool:
    return shard.rpartition("/")[2] in (TAR, PARQUET)


def _numbered(ending: str, number: int) -> str:
    subfolder, _, extension = ending.rpartition(".")
    return f"{subfolder}shard-{number:06d}.{extension}"


def _end(shard: str) -> str:
    return splitext(shard)[1]


def _index_name(shard: str) -> str:
    return f"{_INDEXES}/{hashed(shard):016x}.npz"


def _predates_ledger(folder: Folder) -> bool:
    with suppress(FileNotFoundError):
        return not folder.read(OUTPUT_MARKER)
    return False
