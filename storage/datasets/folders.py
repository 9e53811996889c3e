"""Listing the pictures in a folder, under a URL prefix or in a zip archive."""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from typing import Any, ClassVar, NamedTuple
from zlib import crc32

from storage.datasets import words
from storage.datasets.findings import Findings
from storage.datasets.poll import Poll
from storage.errors import BadInput
from storage.folder import Entry, Folder, archive, disk, stat_file
from storage.folder.locations import is_http, is_url, split_name, without_query
from storage.folder.redaction import without_secrets

OUTPUT_MARKER = ".saliency-output"
RECORDS = ".saliency"  # the subfolder of an output folder that holds what we know about it
_UNREMARKABLE = {  # extensions that are left out without a note
    *("db", "ini", "txt", "md", "html", "csv", "json", "xml", "toml", "lst", "mat", "parquet")
}
_MOST_LISTERS = 16  # each reads every name, so more would gain little


class TooManyFiles(Exception):
    """A source is too large to scan in one piece. See `sources.split`."""


class File(NamedTuple):
    """Its URL is the root of its listing, then `folder` ("" or ending in "/"), then `name`."""

    folder: str
    name: str
    size: int = 0
    version: str = ""
    problem: str = ""  # why it cannot be used
    is_link: bool = False

    @property
    def path(self) -> str:
        return self.folder + self.name


Files = list[File]


@dataclass(repr=False)
class Walk:
    """Yields the pictures at a location, or the one file that it names.

    Once it has ended, it knows its `root`, the folders of earlier `outputs` and the `findings`.
    """

    kind: ClassVar[Any] = File

    url: str
    exclude: Sequence[str] = ()
    share: tuple[int, int] = (0, 1)  # its number, and how many walks divide the files among them
    outputs: set[str] = field(default_factory=set)
    findings: Findings = field(default_factory=Findings)
    archives: list[Entry] = field(default_factory=list)
    is_cut_short: bool = False

    def __post_init__(self) -> None:
        self.url = Folder(self.url).url
        self.root = self.url.rstrip("/") + "/"
        self._data_files: list[Entry] = []
        self._runs: set[str] = set()  # output folders, whose tables are no data
        self._begun: Iterator[Any] | None = None

    def shares(self, count: int) -> list["Walk"]:
        """Walks that can go at once, and add up to this one. Only a disk's folder has several."""
        if not os.path.isdir(self.url):  # noqa: PTH112
            return [Walk(self.url, self.exclude)]
        count = min(count, _MOST_LISTERS)
        return [Walk(self.url, self.exclude, (number, count)) for number in range(count)]

    def __add__(self, other: "Walk") -> "Walk":
        outputs, archives = self.outputs | other.outputs, self.archives + other.archives
        return Walk(
            self.url, self.exclude, (0, 1), outputs, self.findings + other.findings, archives
        )

    def __iter__(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        return begun or self._files()

    def _files(self) -> Iterator[File]:
        url = self.url
        if (file := _file_at(url)) is None:
            yield from self._folder()
        elif words.extension(without_query(url)) == "zip":
            members = list(archive.members(url))
            wrapper = words.stem(file.name) + "/"  # what zipping a folder puts around its files
            if not all(m.name.startswith(wrapper) or _is_stray(m.name) for m in members):
                wrapper = ""
            self.root = f"{url}!/{wrapper}"
            yield from self._pictures(
                m._replace(name=m.name.removeprefix(wrapper)) for m in members
            )
        else:
            self.root, name = ("", url) if is_http(url) else split_name(url)  # a query may hold "/"
            yield self._file(name, file)

    def location(self, entry: Any) -> str:
        return self.root + entry.path

    def data_files(self) -> list[Entry]:
        """Its tar and Parquet files, if it has no pictures. Else it goes on from the first."""
        first = list(islice(rest := self._files(), 1))
        self._begun = chain(first, rest)
        if first:
            return []
        ours = self.outputs | self._runs
        return [entry for entry in self._data_files if ours.isdisjoint(_ancestors(entry.name))]

    def kept(self, files: Files, poll: Poll) -> Files:
        """Some of its files, less earlier outputs and members of zips that lie unpacked."""
        if self.outputs:
            files = [file for file in files if not self._is_output(file.path)]
        if self.archives:
            unpacked = {(file.path, file.size) for file in files if "!/" not in file.folder}
            files = [file for file in files if unpacked.isdisjoint(_if_unpacked(file))]
        if not poll.any(files):
            if not is_url(self.url) and not os.path.exists(self.url):  # noqa: PTH110
                raise BadInput(f"{self.url} does not exist: check the path")
            advice = (
                "check the path, which should hold JPEG, PNG, TIFF, BMP, WebP, AVIF, GIF or HEIC"
            )
            error = f"No pictures in {without_secrets(self.url)}: {advice} files."
            raise BadInput(" ".join([error, *self.findings.notes()]))
        return files

    def _file(self, path: str, entry: Entry, problem: str = "") -> File:
        try:
            (self.root + path).encode()
        except UnicodeEncodeError:
            if not self.root.isprintable():
                raise BadInput(f"The path {self.root!a} is not UTF-8: rename it") from None
            path = os.fsencode(path).decode(errors="backslashreplace")
            problem = "Its name is not UTF-8: rename the file"
        folder, name = split_name(path)
        return File(sys.intern(folder), name, entry.size, entry.version, problem, entry.is_link)

    def _pictures(self, entries: Iterable[Entry], prefix: str = "") -> Iterator[File]:
        folder, left_out = "", False
        for entry in entries:
            parent, _, file = entry.name.rpartition("/")
            if parent != folder:
                folder = parent
                left_out = _is_stray(parent) or self._is_output(f"{prefix}{parent}/")
            ending = words.extension(file)
            if left_out or file.startswith("."):
                if file == OUTPUT_MARKER and parent:
                    self.outputs.add(f"{prefix}{parent}/")
            elif ending in words.PICTURE_EXTENSIONS:
                yield self._file(prefix + entry.name, entry)
            elif ending == "zip" and "!/" not in self.root + prefix:
                self.archives.append(entry)
            else:
                if ending in ("tar", "parquet") and "!/" not in self.root + prefix:
                    self._data_files.append(entry)
                if ending not in _UNREMARKABLE and entry.size:
                    self.findings.extensions[ending] += 1

    def _folder(self) -> Iterator[File]:
        local = not is_url(self.root)
        real = os.path.realpath if local else str
        excluded = {real(Folder(location).url) for location in self.exclude}

        def skip(subfolder: str) -> bool:
            path = self.root + subfolder
            if subfolder.endswith(f"/{RECORDS}"):
                self._runs.add(subfolder.removesuffix(RECORDS))
            return (
                words.is_stray(subfolder.rpartition("/")[2])
                or real(path) in excluded
                or (local and os.path.lexists(f"{path}/{OUTPUT_MARKER}"))
            )

        def is_mine(name: str) -> bool:
            return crc32(name.encode(errors="replace")) % self.share[1] == self.share[0]

        entries = disk.walk(self.url, skip, is_mine) if local else Folder(self.url).list(skip=skip)
        yield from self._pictures(entries)
        for entry in sorted(self.archives):
            if not self._is_output(entry.name):
                try:
                    members = list(archive.members(self.root + entry.name))
                except (BadInput, FileNotFoundError) as error:
                    yield self._file(entry.name, entry._replace(is_link=False), str(error))
                else:
                    yield from self._pictures(members, f"{entry.name}!/")

    def _is_output(self, path: str) -> bool:
        return bool(self.outputs) and not self.outputs.isdisjoint(_ancestors(path))


def folders_of(files: Iterable[File]) -> set[str]:
    return {file.folder for file in files}


def without_aliases(root: str, files: Files) -> Files:
    """Of several ways to one folder by symbolic links, keeps its real one or else the first."""
    if is_url(root):
        return files
    real_root = real_path(root).rstrip("/")
    real = {folder: real_path(root + folder) for folder in folders_of(files)}
    chosen: dict[str, str] = {}
    for folder in sorted(real, key=lambda at: (f"{real_root}/{at}" != f"{real[at]}/", at)):
        chosen.setdefault(real[folder], folder)
    return [file for file in files if chosen[real[file.folder]] == file.folder]


def real_path(path: str) -> str:
    file, member = archive.split_member(path)
    return os.path.realpath(file) + ("" if member is None else f"!/{member}".removesuffix("/"))


def _if_unpacked(file: File) -> list[tuple[str, int]]:
    """The paths and the size that a member would have, unpacked beside its zip."""
    zipped, member = archive.split_member(file.path)
    folders = (split_name(zipped)[0], f"{words.stem(zipped)}/") if member else ()
    return [(f"{folder}{member}", file.size) for folder in folders]


def _file_at(url: str) -> Entry | None:
    if is_url(url) and not is_http(url) and not words.extension(split_name(url)[1]):
        return None  # a prefix, which is not worth a request
    try:
        return stat_file(url)
    except FileNotFoundError as error:
        if is_http(url):  # which has no folders
            raise BadInput(f"{error}: check the address") from None
        return None


def _is_stray(path: str) -> bool:
    return any(map(words.is_stray, path.split("/")))


def _ancestors(path: str) -> list[str]:
    """["a/", "a/b/"] for "a/b/" and for "a/b/c.png"."""
    return [path[: end + 1] for end, character in enumerate(path) if character == "/"]
