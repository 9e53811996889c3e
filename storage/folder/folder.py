"""A folder on a disk or a prefix in an object store."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import BinaryIO

from storage.folder import archive
from storage.folder.backend import backend
from storage.folder.entry import Entry
from storage.folder.locations import absolute, inside
from storage.folder.members import Member


class Folder:
    """A place for files, which need not exist yet. It holds only its `url`, so it pickles.

    Names are relative, with "/" between their parts, and cannot leave the folder. A full disk, an
    outage that outlasts the retries and refused credentials raise `StorageFault`.
    """

    __slots__ = ("url",)

    def __init__(self, location: str | Path) -> None:
        self.url = absolute(location).rstrip("/") or "/"

    def __truediv__(self, name: str) -> "Folder":
        return Folder(inside(self.url, name.rstrip("/")))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Folder) and other.url == self.url

    def __hash__(self) -> int:
        return hash(self.url)

    def __repr__(self) -> str:
        return f"Folder({self.url!r})"

    def read(self, name: str) -> bytes:
        """The file's content. Raises FileNotFoundError if it is missing."""
        return backend(self.url).read(inside(self.url, name), math.inf)

    def write(self, name: str, data: bytes | memoryview) -> None:
        """Writes the whole file or nothing. Only a kill leaves a `.<random>.partial` beside it."""
        backend(self.url).write(inside(self.url, name), data)

    def writer(self, name: str) -> AbstractContextManager[BinaryIO]:
        """A file to stream into, which appears under `name` when the block ends without error."""
        return backend(self.url).writer(inside(self.url, name))

    def delete(self, names: Iterable[str]) -> None:
        """Removes those of the files that exist, and the subfolders that this empties."""
        backend(self.url).delete(self.url, [inside(self.url, name) for name in names])

    def list(
        self, prefix: str = "", *, skip: Callable[[str], bool] = lambda subfolder: False
    ) -> Iterator[Entry]:
        """Every file below the subfolder `prefix`, in no set order, named from this folder.

        `skip` is given subfolders, named from `prefix`, and says which to leave out.
        """
        if not (prefix := prefix.rstrip("/")):
            return backend(self.url).walk(self.url, skip)
        entries = (self / prefix).list(skip=skip)
        return (Entry(f"{prefix}/{entry.name}", *entry[1:]) for entry in entries)


def read_file(url: str, *, most_bytes: float = math.inf) -> bytes:
    """The content of a path, a URL or an `archive.zip!/member`, or FileNotFoundError."""
    if in_shard := Member.at(url):
        return in_shard.read()
    file, member = archive.split_member(url)
    file = absolute(file)
    if member is None:
        return backend(file).read(file, most_bytes)
    return archive.read_member(file, member)


def stat_file(url: str) -> Entry:
    """What a listing would say of one file, or FileNotFoundError (for a folder too)."""
    if in_shard := Member.at(url):
        return in_shard.stat()
    file, member = archive.split_member(url)
    file = absolute(file)
    return backend(file).stat(file) if member is None else archive.stat_member(file, member)
