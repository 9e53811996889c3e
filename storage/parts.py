"""Dividing any number of images into parts of bounded size, by the hashes of their names.

An image's *place* is a 64-bit hash. A *part* is named by the first base-4 digits of its places,
such as "203", and its *depth* is the number of digits. The part "" holds everything. An image
keeps its place as a data set grows, so a run finds what an earlier one kept for the same part.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from storage.arrow import from_numpy
from storage.folder import Entry, Folder, stat_file
from storage.folder.ranges import RangeReader
from storage.overlap import overlapped

Places: TypeAlias = NDArray[np.uint64]

PLACE = "place"  # the column by which a `Spill` orders its rows
SHARD_SAMPLES = 1 << 14  # that share a place
# A Parquet shard holds no folders, and Spark names a folder of shards as if it were one.
SHARD_PREFIX = re.compile(r"(.*?)\.(?:tar|parquet(?=[^/]*/[^/]*$))(\+\d+)?/", re.IGNORECASE)
_BLOCK_ROWS = 1024
_NONCE_BYTES = 12
_EXTENSIONS = re.compile(r"(\.[a-z]{3,4})+$")


def places_of(names: Iterable[str]) -> Places:
    """Names that could share an output file, as "a.jpg" and "A.png" do, have one place.

    So have the names in one `shard_prefix`, so that one partition reads them, in long stretches.
    """
    stems = (
        in_shard[0] if (in_shard := SHARD_PREFIX.match(name)) else _EXTENSIONS.sub("", name)
        for name in map(str.casefold, names)
    )
    return np.fromiter((xxh3_64_intdigest(s.encode(errors="replace")) for s in stems), np.uint64)


def shard_prefix(shard: str, sample: int) -> str:
    """What the name of a shard's nth sample begins with. A very large shard has several."""
    block = (sample - 1) // SHARD_SAMPLES
    return f"{shard}+{block}/" if block else f"{shard}/"


def depth_for(count: int, most: int) -> int:
    """The least at which `count` images give parts of `most` or fewer, on average."""
    return (((count - 1) // most).bit_length() + 1) // 2


def all_parts(depth: int) -> list[str]:
    return [_name(number, depth) for number in range(4**depth)]


def parts_holding(places: Places, depths: Iterable[int]) -> list[str]:
    """The parts of each depth in which any of the places lie."""
    return [
        _name(number, depth)
        for depth in sorted(depths)
        for number in np.unique(places >> np.uint64(64 - 2 * depth)).tolist()
    ]


def overlap(part: str, other: str) -> bool:
    return part.startswith(other) or other.startswith(part)


def _name(number: int, depth: int) -> str:
    return np.base_repr(number, 4).zfill(depth) if depth else ""


def _bounds(part: str) -> tuple[np.uint64, np.uint64]:
    """Its first and its last place."""
    first, last = (np.uint64(int(part.ljust(32, digit), 4)) for digit in "03")
    return first, last


class SortedFile(NamedTuple):
    """Blocks of rows in the order of their places."""

    url: str
    entry: Entry
    firsts: Places  # of each block
    offsets: NDArray[np.int64]  # of each block, and of the file's end


@dataclass(frozen=True)
class Spill:
    """A table too large for any one process. Many write it in any order, and many read it by part.

    Its files are encrypted with a key that is never stored, since listings hold signed links.
    """

    folder: Folder
    files: Sequence[SortedFile] = ()
    key: bytes = field(default_factory=lambda: AESGCM.generate_key(128), repr=False)

    def write(self, table: pa.Table) -> SortedFile:
        """`table` has a `PLACE` column. It can be read from a spill that is given the result."""
        places = np.from_dlpack(table[PLACE].combine_chunks()).astype(np.uint64)
        order = np.argsort(places, kind="stable")
        table, cipher = table.take(from_numpy(order)), AESGCM(self.key)
        random, offsets = np.random.default_rng(), [0]
        with self.folder.writer(name := random.bytes(8).hex()) as file:
            for start in range(0, max(len(table), 1), _BLOCK_ROWS):
                with pa.ipc.new_stream(block := pa.BufferOutputStream(), table.schema) as stream:
                    stream.write_table(table.slice(start, _BLOCK_ROWS))
                nonce = random.bytes(_NONCE_BYTES)
                sealed = nonce + cipher.encrypt(nonce, block.getvalue().to_pybytes(), None)
                file.write(sealed)
                offsets.append(offsets[-1] + len(sealed))
        url = f"{self.folder.url}/{name}"
        return SortedFile(url, stat_file(url), places[order[::_BLOCK_ROWS]], np.array(offsets))

    def having(self, files: Iterable[SortedFile]) -> "Spill":
        return replace(self, files=[*self.files, *files])

    def read(self, part: str) -> pa.Table:
        """The rows of a part, with one request to each of the files, of which there must be one."""
        (first, last), cipher = _bounds(part), AESGCM(self.key)

        def rows_in(file: SortedFile) -> pa.Table:
            start = max(int(np.searchsorted(file.firsts, first)) - 1, 0)
            stop = max(int(np.searchsorted(file.firsts, last, "right")), start + 1)
            (reader := RangeReader(file.url, file.entry)).seek(int(file.offsets[start]))
            ends = (file.offsets[start : stop + 1] - file.offsets[start]).tolist()
            content, blocks = memoryview(reader.read(ends[-1])), []
            for begin, end in pairwise(ends):
                sealed = content[begin:end]
                block = cipher.decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
                blocks.append(pa.ipc.open_stream(block).read_all())
            table = pa.concat_tables(blocks)
            places = np.from_dlpack(table[PLACE].combine_chunks())
            return table.filter(from_numpy((places >= first) & (places <= last)))

        return pa.concat_tables(overlapped(self.folder, rows_in, self.files)).combine_chunks()
