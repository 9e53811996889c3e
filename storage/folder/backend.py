"""The choice between a disk and an object store."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

from storage.folder import disk
from storage.folder.entry import Entry
from storage.folder.locations import is_url


class Backend(Protocol):
    """What the modules `disk` and `bucket` both offer."""

    def read(self, url: str, /) -> bytes: ...
    def read_range(self, url: str, start: int, stop: int, version: str, /) -> bytes: ...
    def stat(self, url: str, /) -> Entry: ...
    def write(self, url: str, data: bytes | memoryview, /) -> None: ...
    def writer(self, url: str, /) -> AbstractContextManager[BinaryIO]: ...
    def delete(self, folder: str, urls: Iterable[str], /) -> None: ...
    def walk(self, folder: str, skip: Callable[[str], bool], /) -> Iterator[Entry]: ...


def backend(url: str) -> Backend:
    if not is_url(url):
        return disk
    from storage.folder import bucket  # local runs do not pay for importing obstore

    return bucket
