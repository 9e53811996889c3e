"""Listing the pictures in a folder, under a URL prefix or in a zip archive."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from storage.arrow import from_numpy
from storage.datasets import words
from storage.datasets.findings import Findings
from storage.datasets.listing import File, Listing, paths_of, stamp
from storage.datasets.poll import Poll
from storage.errors import BadInput
from storage.folder import Entry, Folder, archive, stat_file
from storage.folder.locations import is_http, is_url, split_name, without_query
from storage.folder.redaction import without_secrets

OUTPUT_MARKER = ".saliency-output"
_UNREMARKABLE = {  # extensions that are left out without a note
    *("db", "ini", "txt", "md", "html", "csv", "json", "xml", "toml", "lst", "mat", "parquet")
}


class Walk:
    """Yields the pictures at a location, or the one file that it names.

    Once it has ended, it knows its `root`, the folders of earlier `outputs` and the `findings`.
    """

    kind: Any = File

    def __init__(self, location: str, exclude: Sequence[str] = ()) -> None:
        self.url, self._exclude = Folder(location).url, exclude
        self.root = self.url.rstrip("/") + "/"
        self.outputs: set[str] = set()
        self.findings = Findings()
        self._archives: list[Entry] = []

    def __iter__(self) -> Iterator[Any]:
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

    def listing(self, files: Sequence[File], poll: Poll) -> Listing:
        """Of some files that it has yielded. Members of a zip give way to their unpacked copies."""
        if self.outputs:
            files = [file for file in files if not self._is_output(file.path)]
        if self._archives:
            unpacked = {file[:2] for file in files if archive.split_member(file.path)[1] is None}
            files = [file for file in files if unpacked.isdisjoint(_if_unpacked(file))]
        if not poll.any(files):
            if not is_url(self.url) and not os.path.exists(self.url):  # noqa: PTH110
                raise BadInput(f"{self.url} does not exist: check the path")
            advice = "check the path, which should hold JPEG, PNG, TIFF, BMP, WebP, GIF or HEIC"
            error = f"No pictures in {without_secrets(self.url)}: {advice} files."
            raise BadInput(" ".join([error, *self.findings.notes()]))
        return Listing(
            self.root,
            paths_of(file.path for file in files),
            from_numpy(np.frombuffer(b"".join(file.stamp for file in files), "V16")),
            from_numpy(np.array([file.size for file in files], np.int64)),
            {row: file.problem for row, file in enumerate(files) if file.problem},
            [row for row, file in enumerate(files) if file.is_link],
        )

    def _file(self, name: str, entry: Entry, problem: str = "") -> File:
        try:
            stamped = stamp(self.root + name, entry.size, entry.version)
        except UnicodeEncodeError:
            if not self.root.isprintable():
                raise BadInput(f"The path {self.root!a} is not UTF-8: rename it") from None
            readable = os.fsencode(name).decode(errors="backslashreplace")
            return self._file(readable, entry, "Its name is not UTF-8: rename the file")
        return File(name, entry.size, stamped, problem, entry.is_link)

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
                self._archives.append(entry)
            elif ending not in _UNREMARKABLE and entry.size:
                self.findings.extensions[ending] += 1

    def _folder(self) -> Iterator[File]:
        local = not is_url(self.root)
        real = os.path.realpath if local else str
        excluded = {real(Folder(location).url) for location in self._exclude}

        def skip(subfolder: str) -> bool:
            path = self.root + subfolder
            return (
                words.is_stray(subfolder.rpartition("/")[2])
                or real(path) in excluded
                or (local and os.path.lexists(f"{path}/{OUTPUT_MARKER}"))
            )

        yield from self._pictures(Folder(self.root).list(skip=skip))
        for entry in sorted(self._archives):
            if not self._is_output(entry.name):
                try:
                    members = list(archive.members(self.root + entry.name))
                except (BadInput, FileNotFoundError) as error:
                    yield self._file(entry.name, entry._replace(is_link=False), str(error))
                else:
                    yield from self._pictures(members, f"{entry.name}!/")

    def _is_output(self, path: str) -> bool:
        return bool(self.outputs) and not self.outputs.isdisjoint(_ancestors(path))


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
