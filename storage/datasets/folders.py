"""Listing the pictures in a folder, under a URL prefix or in a zip archive."""

import os
from array import array
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import compress

import numpy as np

from storage.arrow import from_numpy
from storage.datasets import words
from storage.datasets.listing import Listing, PathsBuilder, stamp
from storage.datasets.rows import Keys, contains
from storage.errors import BadInput
from storage.folder import Entry, Folder, archive, stat_file
from storage.folder.locations import is_http, is_url, split_name, without_query
from storage.folder.redaction import without_secrets

OUTPUT_MARKER = ".saliency-output"
_UNREMARKABLE = {  # extensions that are left out without a note
    *("db", "ini", "txt", "md", "html", "csv", "json", "xml", "toml", "lst", "mat", "parquet")
}


def list_location(location: str, *, exclude: Sequence[str] = ()) -> Listing:
    """The pictures at a location, or the one file that it names."""
    url = Folder(location).url
    if (file := _file_at(url)) is None:
        collector = _Collector(url.rstrip("/") + "/")
        collector.add_folder(exclude)
    elif words.extension(without_query(url)) == "zip":
        members = list(archive.members(url))
        wrapper = words.stem(file.name) + "/"  # what zipping a folder puts around its files
        if not all(m.name.startswith(wrapper) or _is_stray(m.name) for m in members):
            wrapper = ""
        collector = _Collector(f"{url}!/{wrapper}")
        collector.add_entries(m._replace(name=m.name.removeprefix(wrapper)) for m in members)
    else:
        root, name = ("", url) if is_http(url) else split_name(url)  # a query may hold slashes
        collector = _Collector(root)
        collector.add(name, file.size, file.version)
    if not collector.paths and not is_url(url) and not os.path.exists(url):  # noqa: PTH110
        raise BadInput(f"{url} does not exist: check the path")
    listing = collector.finish()
    if not listing.paths:
        raise BadInput(
            f"No pictures in {without_secrets(url)}: check the path, which should hold "
            f"JPEG, PNG, TIFF, BMP, WebP, GIF or HEIC files. {' '.join(listing.notes)}".strip()
        )
    return listing


def _file_at(url: str) -> Entry | None:
    if is_url(url) and not is_http(url) and not words.extension(split_name(url)[1]):
        return None  # a prefix, which is not worth a request
    try:
        return stat_file(url)
    except FileNotFoundError as error:
        if is_http(url):  # which has no folders
            raise BadInput(f"{error}: check the address") from None
        return None


class _Collector:
    """Gathers the pictures below `root`, and sets aside zips, outputs and other files."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.paths, self.stamps, self.sizes = PathsBuilder(), bytearray(), array("q")
        self.problems: dict[int, str] = {}
        self.links = array("i")
        self.archives: list[Entry] = []
        self.outputs: set[str] = set()
        self.others: Counter[str] = Counter()

    def add(self, name: str, size: int, version: str, problem: str = "") -> None:
        try:
            self.stamps += stamp(self.root + name, size, version)
        except UnicodeEncodeError:
            if not self.root.isprintable():
                raise BadInput(f"The path {self.root!a} is not UTF-8: rename it") from None
            readable = os.fsencode(name).decode(errors="backslashreplace")
            return self.add(readable, size, version, "Its name is not UTF-8: rename the file")
        if problem:
            self.problems[len(self.paths)] = problem
        self.paths.add(name)
        self.sizes.append(size)

    def add_entries(self, entries: Iterable[Entry], prefix: str = "") -> None:
        folder, left_out = "", False
        for entry in entries:
            name, size, _, version, is_link = entry
            parent, _, file = name.rpartition("/")
            if parent != folder:
                folder = parent
                left_out = _is_stray(parent) or self._is_output(f"{prefix}{parent}/")
            ending = words.extension(file)
            if left_out or file.startswith("."):
                if file == OUTPUT_MARKER and parent:
                    self.outputs.add(f"{prefix}{parent}/")
            elif ending in words.PICTURE_EXTENSIONS:
                if is_link:
                    self.links.append(len(self.paths))
                self.add(prefix + name, size, version)
            elif ending == "zip" and "!/" not in self.root + prefix:
                self.archives.append(entry)
            elif ending not in _UNREMARKABLE and size:
                self.others[ending] += 1

    def add_folder(self, exclude: Sequence[str]) -> None:
        local = not is_url(self.root)
        real = os.path.realpath if local else str
        excluded = {real(Folder(location).url) for location in exclude}

        def skip(subfolder: str) -> bool:
            path = self.root + subfolder
            return (
                words.is_stray(subfolder.rpartition("/")[2])
                or real(path) in excluded
                or (local and os.path.lexists(f"{path}/{OUTPUT_MARKER}"))
            )

        self.add_entries(Folder(self.root).list(skip=skip))
        if self.archives:
            sized = zip(self.paths, self.sizes, strict=True)
            present = np.sort(np.fromiter(map(hash, sized), np.int64, len(self.paths)))
            for entry in sorted(self.archives):
                if not self._is_output(entry.name):
                    self._add_archive(entry, present)

    def _add_archive(self, entry: Entry, present: Keys) -> None:
        """Adds the members, except those that lie unpacked beside the archive."""
        try:
            members = list(archive.members(self.root + entry.name))
        except (BadInput, FileNotFoundError) as error:
            return self.add(entry.name, entry.size, entry.version, str(error))
        for place in (entry.name[: entry.name.rfind("/") + 1], f"{words.stem(entry.name)}/"):
            keys = np.array([hash((place + m.name, m.size)) for m in members], np.int64)
            members = list(compress(members, ~contains(present, keys)))
        self.add_entries(members, f"{entry.name}!/")

    def _is_output(self, path: str) -> bool:
        return bool(self.outputs) and not self.outputs.isdisjoint(_ancestors(path))

    def finish(self) -> Listing:
        paths = self.paths.finish()
        notes = []
        if self.others:
            kinds = ", ".join(f".{e}" if e else "none" for e, _ in self.others.most_common(3))
            notes.append(f"Files left out for their extension ({kinds}): {self.others.total()}.")
        return Listing(
            self.root,
            paths[~paths.within(self._is_output)],
            from_numpy(np.frombuffer(self.stamps, "V16")),
            from_numpy(np.asarray(self.sizes)),
            self.problems,
            notes,
            self.links,
        )


def _is_stray(path: str) -> bool:
    return any(map(words.is_stray, path.split("/")))


def _ancestors(path: str) -> list[str]:
    """["a/", "a/b/"] for "a/b/" and for "a/b/c.png"."""
    return [path[: end + 1] for end, character in enumerate(path) if character == "/"]
