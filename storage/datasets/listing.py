"""Millions of files in a few columns."""

import os
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from xxhash import xxh3_128_digest

from storage.arrow import Texts, from_numpy, from_texts, take
from storage.datasets.rows import NONE, Keys, Rows
from storage.folder.locations import split_name
from storage.folder.redaction import without_secrets


class File(NamedTuple):
    """A picture in a listing, by its path from the listing's root."""

    path: str
    size: int
    stamp: bytes
    problem: str
    is_link: bool


@dataclass(frozen=True)
class Paths:
    """Relative paths, each a folder ("" or ending in "/") and a file, or a selection of them."""

    folders: list[str]
    folder_of: Rows
    files: pa.Array
    rows: Rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, selection: Rows | NDArray[np.bool_] | slice) -> "Paths":
        return replace(self, rows=self.rows[selection])

    def __iter__(self) -> Iterator[tuple[str, str]]:
        folders = map(self.folders.__getitem__, self.folder_of[self.rows].data)
        return zip(folders, self.file_names(), strict=True)

    def file_names(self) -> Iterator[str]:
        for start in range(0, len(self), 4096):
            yield from take(self.files, self.rows[start : start + 4096]).to_pylist()

    def texts(self) -> Iterator[str]:
        return map("".join, self)

    def path(self, position: int) -> str:
        return "".join(next(iter(self[position : position + 1])))

    def used_folders(self) -> list[str]:
        used = np.zeros(len(self.folders), bool)
        used[self.folder_of[self.rows]] = True
        return [self.folders[number] for number in np.flatnonzero(used)]

    def keys(self, folder_form: Callable[[str], str], file_form: Callable[[str], str]) -> Keys:
        """Hashes that are equal where both the folders and the files have equal forms."""
        keys = np.fromiter(map(hash, map(file_form, self.file_names())), np.int64, len(self))
        folders = np.array([hash(f"{folder_form(f)}/") for f in self.folders], np.int64)
        keys ^= folders[self.folder_of[self.rows]]
        return keys

    def within(self, test: Callable[[str], bool]) -> NDArray[np.bool_]:
        """Whether each path's folder passes a test."""
        return np.array([test(f) for f in self.folders], bool)[self.folder_of[self.rows]]


class PathsBuilder:
    def __init__(self) -> None:
        self.folders: dict[str, int] = {}
        self._folder_of, self._files = array("i"), Texts()

    def __len__(self) -> int:
        return len(self._folder_of)

    def add(self, path: str) -> None:
        folder, file = split_name(path)
        self._files.append(file)
        self._folder_of.append(self.folders.setdefault(folder, len(self.folders)))

    def finish(self) -> Paths:
        folder_of = np.frombuffer(self._folder_of, np.int32)
        rows = np.arange(len(self), dtype=np.int32)
        return Paths(list(self.folders), folder_of, self._files.finish(), rows)


def paths_of(names: Iterable[str]) -> Paths:
    builder = PathsBuilder()
    for name in names:
        builder.add(name)
    return builder.finish()


def stamp(url: str, size: int, version: str) -> bytes:
    """16 bytes that change whenever the file at a URL may have, but not with its signature."""
    if not version:
        return os.urandom(16)  # only reading the file can tell
    return xxh3_128_digest(f"{without_secrets(url)}\0{size}\0{version}".encode())


@dataclass
class Listing:
    """Files with their stamps and sizes. A file's URL is `root` followed by its path."""

    root: str
    paths: Paths
    stamps: pa.Array
    sizes: pa.Array
    problems: dict[int, str] = field(default_factory=dict)  # by row
    links: Sequence[int] = ()  # the rows that are symbolic links

    def below(self, subfolder: str) -> "Listing":
        """The listing of one subfolder, in the same rows."""
        paths = self.paths[self.paths.within(lambda folder: folder.startswith(subfolder))]
        paths = replace(paths, folders=[folder.removeprefix(subfolder) for folder in paths.folders])
        return replace(self, root=self.root + subfolder, paths=paths)

    def urls(self, rows: Rows) -> pa.Array:
        folders = [self.root + folder for folder in self.paths.folders]
        folder_of = take(from_numpy(self.paths.folder_of), rows)
        return pc.binary_join_element_wise(
            from_texts(folders).take(folder_of), take(self.paths.files, rows), from_texts([""])[0]
        )

    def describe(self, rows: Rows) -> list[pa.Array]:
        """The URLs, stamps and sizes of some rows, with nulls for NONE."""
        return [self.urls(rows), take(self.stamps, rows), take(self.sizes, rows)]


def rows_at(paths: Paths, positions: Rows) -> Rows:
    """The listing's rows at some positions of a selection, keeping NONE."""
    return np.append(paths.rows, np.int32(NONE))[positions]
