"""Shards as a listing. Each is streamed once for its index, which the store then keeps."""

import gzip
import io
import json
import math
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from xxhash import xxh3_128_hexdigest

from storage.datasets import words
from storage.datasets.columns import Columns, WrongColumns
from storage.datasets.data_files import DataFile
from storage.datasets.findings import Findings
from storage.datasets.folders import File, TooManyFiles, Walk
from storage.datasets.samples import Sample, holds_pictures, samples_of
from storage.errors import BadInput
from storage.folder import Entry, Folder
from storage.folder.archive import unsettled
from storage.folder.entry import Replaced
from storage.folder.locations import is_http
from storage.folder.members import Member, is_parquet
from storage.folder.parquet import Parquet
from storage.folder.redaction import without_secrets
from storage.overlap import overlapped
from storage.parts import shard_prefix

INDEX_VERSION = 2
_LINE_SAMPLES = 1024


class ShardRow(NamedTuple):
    """A `Sample` among those of all shards. `image` and `mask` are URLs."""

    name: str
    number: int
    image: str
    mask: str
    id: str
    problem: str
    file: str  # its shard's name

    def files(self) -> tuple[File, File | None]:
        image, mask = Member.at(self.image), Member.at(self.mask)
        size, version = (image.size, image.checksum) if image else (0, "")
        return (
            File("", self.image, size, version, self.problem),
            mask and File("", self.mask, mask.size, mask.checksum),
        )


@dataclass(frozen=True)
class Indexes:
    """Where the indexes of shards are found, and what becomes of a new one."""

    folder: Folder | None = None
    save: Callable[[str, bytes], None] | None = None

    def find(self, name: str, version: str) -> bytes | None:
        with suppress(FileNotFoundError, gzip.BadGzipFile, zlib.error, EOFError):
            if self.folder and version:
                file = gzip.open(io.BytesIO(index := self.folder.read(name)))  # noqa: SIM115
                if file.readline() == _line(version):
                    file.seek(0, io.SEEK_END)  # where its checksum is
                    return index
        return None


@dataclass(repr=False)
class ShardWalk(Walk):
    """Yields the samples of some shards.

    It raises `TooManyFiles` rather than stream over `most_bytes`. With `enough`, it ends after the
    shard that completes so many samples, and then `is_cut_short`.
    """

    kind = ShardRow

    shards: Sequence[DataFile] = ()
    columns: Columns = field(default_factory=Columns)
    indexes: Indexes = field(default_factory=Indexes)
    most_bytes: float = math.inf
    enough: float = math.inf

    def shares(self, count: int) -> list[Walk]:
        return [
            replace(self, shards=self.shards[first::count], findings=Findings())
            for first in range(min(count, len(self.shards)))
        ]

    def __add__(self, other: Walk) -> Walk:
        return replace(self, shards=(), findings=self.findings + other.findings)

    def location(self, entry: ShardRow) -> str:
        return entry.name

    def __iter__(self) -> Iterator[ShardRow]:
        count = 0
        kept = overlapped(self.indexes.folder or "", self._look_up, self.shards, ahead=4)
        for shard, (entry, name, index) in zip(self.shards, kept, strict=True):
            if count >= self.enough:
                self.is_cut_short = True
                return
            for row in self._rows(shard, index or self._stream(shard, entry, name)):
                count += 1
                yield row

    def has_pictures(self) -> bool:
        """Whether its files are shards at all, and no catalogue. The first that opens tells."""
        if not is_parquet(self.shards[0].url):
            return words.extension(self.shards[0].name) == "tar"
        for shard in self.shards:
            # A web server that sends no parts of files can serve a catalogue, but no shard.
            with suppress(BadInput):
                entry, _, index = self._look_up(shard)
                return bool(index) or holds_pictures(Parquet(shard.url, entry), self.columns)
        return False

    def _look_up(self, shard: DataFile) -> tuple[Entry, str, bytes | None]:
        about = [INDEX_VERSION, without_secrets(shard.url), self.columns]
        name = f"{xxh3_128_hexdigest(json.dumps(about).encode())}.jsonl.gz"
        return (entry := shard.stat()), name, self.indexes.find(name, _version(entry))

    def _stream(self, shard: DataFile, entry: Entry, name: str) -> bytes:
        self.most_bytes -= entry.size
        if self.most_bytes < 0:
            raise TooManyFiles
        if is_http(shard.url) and not entry.size:
            shown = without_secrets(shard.url)
            raise BadInput(f"The server does not give the size of {shown}: download it first")
        try:
            samples = samples_of(shard.url, entry, self.columns, findings := Findings())
            index = _encoded(_version(entry), samples, findings)
        except Replaced:
            raise unsettled(shard.url) from None
        except WrongColumns:
            raise
        except (BadInput, FileNotFoundError) as error:  # which may pass, so it is not kept
            return _encoded("", iter([Sample("samples", 1, problem=str(error))]), Findings())
        if self.indexes.save:
            self.indexes.save(name, index)
        return index

    def _rows(self, shard: DataFile, index: bytes) -> Iterator[ShardRow]:
        for line in map(json.loads, islice(gzip.open(io.BytesIO(index)), 1, None)):  # noqa: SIM115
            if isinstance(line, dict):
                for note, (count, examples) in line.items():
                    self.findings.note(note, count, (f"{shard.name}/{at}" for at in examples))
                continue
            for name, number, image, mask, own_id, problem in line:
                name, mask = shard_prefix(shard.name, number) + name, mask and shard.url + mask
                yield ShardRow(name, number, shard.url + image, mask, own_id, problem, shard.name)


def _encoded(version: str, samples: Iterator[Sample], findings: Findings) -> bytes:
    """Lines of JSON: the shard's version, lists of samples, and what was left out."""
    with gzip.open(index := io.BytesIO(), "wb", compresslevel=1) as file:
        file.write(_line(version))
        while some := list(islice(samples, _LINE_SAMPLES)):
            file.write(_line(some))
        examples = findings.examples
        notes = {n: (c, [examples[n]] if n in examples else []) for n, c in findings.counts.items()}
        file.write(_line(notes))
    return index.getvalue()


def _version(entry: Entry) -> str:
    return entry.version and f"{entry.size} {entry.version}"


def _line(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode() + b"\n"
