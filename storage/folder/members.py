"""Reading the pictures in tar and Parquet shards, many with one request.

A picture's URL says where it lies, so that reading it takes no index:

    train.tar!/<first byte>+<length>-<checksum>/<member>
    train.parquet!/<row>+<length>-<checksum>/<column>
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from xxhash import xxh3_64_hexdigest

from storage.errors import BadInput
from storage.folder.backend import backend
from storage.folder.entry import ANY_VERSION, Entry, Replaced
from storage.folder.locations import without_query
from storage.folder.ranges import REQUEST_BYTES
from storage.folder.redaction import without_secrets

if TYPE_CHECKING:  # every command imports this file, and most need no Arrow
    from storage.folder.parquet import Parquet

_URL = re.compile(r"(.*?)!/(\d+)\+(\d+)-([0-9a-f]{16})/(.*)", re.DOTALL)
_MOST_GAP = 1 << 20  # between two members, up to which reading on beats asking again


class Member(NamedTuple):
    shard: str
    position: int
    size: int
    checksum: str
    name: str

    @classmethod
    def at(cls, url: str) -> "Member | None":
        found = _URL.fullmatch(url) if "!/" in url else None
        return found and cls(found[1], int(found[2]), int(found[3]), found[4], found[5])

    def stat(self) -> Entry:
        return backend(self.shard).stat(self.shard)._replace(size=self.size, version=self.checksum)

    def read(self) -> bytes:
        if (content := read_members(self.shard, [self]).get(self)) is None:
            shown = without_secrets(self.shard)
            raise BadInput(f"{shown} has changed since the run listed it: run the job again")
        return content


def address_of(position: int, content: bytes, name: str) -> str:
    """What follows the shard in a member's URL."""
    return f"!/{position}+{len(content)}-{xxh3_64_hexdigest(content)}/{name}"


def is_parquet(shard: str) -> bool:
    return without_query(shard).lower().endswith(".parquet")


def read_members(shard: str, members: Sequence[Member]) -> dict[Member, bytes]:
    """Those that the shard still holds in their place."""
    read = _from_parquet if is_parquet(shard) else _from_tar
    return {
        member: content
        for member, content in read(shard, sorted(members))
        if isinstance(content, bytes) and xxh3_64_hexdigest(content) == member.checksum
    }


def _from_tar(shard: str, members: Sequence[Member]) -> Iterator[tuple[Member, bytes]]:
    runs: list[list[Member]] = []
    start = stop = 0
    for member in members:
        end = member.position + member.size
        if not runs or member.position - stop > _MOST_GAP or end - start > REQUEST_BYTES:
            runs.append([])
            start = member.position
        runs[-1].append(member)
        stop = end
    for run in runs:
        start, stop = run[0].position, run[-1].position + run[-1].size
        with suppress(Replaced):  # by a shorter file
            block = backend(shard).read_range(shard, start, max(stop, start + 1), ANY_VERSION)
            yield from ((m, block[m.position - start : m.position - start + m.size]) for m in run)


def _from_parquet(shard: str, members: Sequence[Member]) -> Iterator[tuple[Member, Any]]:
    from storage.folder.parquet import Damaged, Parquet

    for _ in range(2):  # the second time with a fresh footer
        with suppress(Replaced, Damaged):
            yield from _cells(Parquet(shard, *_footer(shard)), members)
            return
        _footer.cache_clear()


@lru_cache(maxsize=64)
def _footer(shard: str) -> tuple[Entry, Any]:
    from storage.folder.parquet import Parquet

    return (entry := backend(shard).stat(shard)), Parquet(shard, entry).metadata


def _cells(file: "Parquet", members: Sequence[Member]) -> Iterator[tuple[Member, Any]]:
    from storage.folder.parquet import content_of

    firsts = file.first_rows
    wanted: dict[int, dict[str, dict[int, Member]]] = defaultdict(lambda: defaultdict(dict))
    for member in members:
        if member.position >= firsts[-1] or member.name not in file.schema.names:
            raise Replaced
        group = bisect_right(firsts, member.position) - 1
        wanted[group][member.name][member.position - firsts[group]] = member
    for group, columns in wanted.items():
        last = group
        while last + 1 in wanted:
            last += 1
        file.stop_after(last, list(wanted[last]))
        for column in file.in_file_order(list(columns)):
            rows = columns[column]
            for row, cell in zip(range(max(rows) + 1), file.cells(group, column), strict=False):
                if row in rows:
                    yield rows[row], content_of(cell)
