"""Reading images, masks and maps so that one file's fault costs that file alone.

A 500 or a 403 does not say whether the file or its whole store is at fault. Other files in the
same store do: if one of these witnesses can be read, the fault is `BadInput`, which fails a row.
If none can, it stays a `StorageFault`, which stops the run.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from typing import TypeVar

from storage.errors import AccessRefused, BadInput, StorageFault, Unavailable
from storage.folder.archive import MAX_MEMBER_BYTES, split_member
from storage.folder.entry import Entry, Replaced
from storage.folder.folder import read_file, stat_file
from storage.folder.locations import is_http, is_url, server_of
from storage.folder.members import Member, read_members
from storage.folder.ranges import RangeReader
from storage.folder.retries import persistently, single_attempts

WITNESSES = 8
MOST_BYTES = MAX_MEMBER_BYTES  # more than the largest picture takes with no compression
_ATTEMPTS = 6  # for a failing file in a store that works. They take about 3 s

Result = TypeVar("Result")


def read_input(url: str) -> bytes:
    return _with_blame(partial(read_file, most_bytes=MOST_BYTES), url)


def read_from_shards(urls: Iterable[str]) -> dict[str, bytes]:
    """Those of the files that lie in shards and can be read, with few requests for each shard."""
    shards: dict[str, dict[Member, str]] = defaultdict(dict)
    for url in urls:
        if member := Member.at(url):
            shards[member.shard][member] = url
    contents: dict[str, bytes] = {}
    for shard, members in shards.items():
        with suppress(BadInput, FileNotFoundError):  # `read_input` says why, for each of them
            found = _with_blame(partial(read_members, members=list(members)), shard)
            contents |= {members[member]: content for member, content in found.items()}
    return contents


def stat_input(url: str) -> Entry:
    return _with_blame(stat_file, url)


def read_start(url: str, count: int) -> bytes:
    """At least the first `count` bytes, unless the file is shorter or is being replaced."""

    def start(url: str) -> bytes:
        if split_member(url)[1] is not None:
            return read_file(url)
        try:
            return RangeReader(url, stat_file(url)).read(count)
        except Replaced:
            return b""

    return _with_blame(start, url)


def add_witnesses(urls: Iterable[str]) -> None:
    """Names files that should be readable, for when the first requests to their store fail."""
    for url in filter(is_url, urls):
        _witnesses(server_of(url)).append(split_member(url)[0])


@lru_cache(maxsize=1024)
def _witnesses(server: str) -> deque[str]:
    """The files of a server that were most recently read or named, the latest last."""
    return deque(maxlen=WITNESSES)


def _with_blame(request: Callable[[str], Result], url: str) -> Result:
    if not is_url(url):
        return request(url)
    attempts, was_up = 0, False

    def attempt() -> Result:
        nonlocal attempts, was_up
        attempts += 1
        try:
            with single_attempts():
                return request(url)
        except Unavailable as error:
            if error.status and not error.is_busy and attempts >= _ATTEMPTS - 1:
                if was_up:  # the store worked before this attempt, so the file is at fault
                    raise BadInput(str(error)) from None
                was_up = bool(_is_store_up(url))
            raise

    try:
        result = persistently(attempt)
    except (Unavailable, AccessRefused) as error:
        if (is_up := _is_store_up(url)) is None:
            # With no witness yet, a link is blamed if its server answered. It becomes the first.
            is_up = is_http(url) and isinstance(error, Unavailable) and bool(error.status)
            add_witnesses([url])
        if is_up:
            raise BadInput(str(error)) from None
        raise
    add_witnesses([url])
    return result


def _is_store_up(url: str) -> bool | None:
    """Whether the store serves other files, or None if no other is known."""
    others = dict.fromkeys(_witnesses(server_of(url)).copy())
    others.pop(split_member(url)[0], None)
    for other in reversed(others):
        try:
            with single_attempts():
                stat_file(other)
        except (BadInput, FileNotFoundError):  # a clear answer about that file
            return True
        except StorageFault as error:
            if isinstance(error, Unavailable) and not error.status:
                return False  # each further witness would cost another time-out
        else:
            return True
    return False if others else None
