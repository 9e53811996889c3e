"""The choice between a disk, an object store and a web server."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from typing import BinaryIO, Protocol

from storage.folder import disk
from storage.folder.entry import Entry
from storage.folder.locations import is_http, is_url


class Backend(Protocol):
    """What the modules `disk`, `bucket` and `web` all offer."""

    def read(self, url: str, most_bytes: float, /) -> bytes: ...
    def read_range(self, url: str, start: int, stop: int, version: str, /) -> bytes: ...
    def stat(self, url: str, /) -> Entry: ...
    def write(self, url: str, data: bytes | memoryview, /) -> None: ...
    def writer(self, url: str, /) -> AbstractContextManager[BinaryIO]: ...
    def delete(self, folder: str, urls: Iterable[str], /) -> None: ...
    def walk(self, folder: str, skip: Callable[[str], bool], /) -> Iterator[Entry]: ...


def backend(url: str) -> Backend:
    if not is_url(url):
        return disk
    if is_http(url):  # a run pays only for importing the client that it needs
        from storage.folder import web

        return web
    from storage.folder import bucket

    return bucket
