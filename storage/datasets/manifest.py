"""A manifest as a listing: the files that it names, with their sizes and stamps."""

from array import array
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, tee
from unicodedata import normalize

import numpy as np

from storage.arrow import from_numpy
from storage.datasets import words
from storage.datasets.listing import Listing, Paths, PathsBuilder, stamp
from storage.datasets.manifest_formats import manifest_rows
from storage.datasets.rows import NONE, Rows, where
from storage.errors import AccessRefused, BadInput
from storage.folder import Entry, Folder, absolute, read_file, stat_file
from storage.folder.archive import split_member
from storage.folder.locations import is_http, is_url, split_root, without_secrets
from storage.overlap import overlapped

_PAGE = 1000
_LISTED_PER_FILE = 50  # listing this many objects takes about as long as asking for one


def read_manifest(url: str) -> tuple[Listing, Paths, Rows]:
    """All the files named, the images among them, and the row of each image's mask."""
    shown = without_secrets(url)
    builder, pairs, keys = PathsBuilder(), array("i"), array("q")
    for files in _located_rows(url):
        keys.append(hash(files))
        for file in files:
            pairs.append(len(builder) if file else NONE)
            if file:
                builder.add(file)
    if not pairs:
        raise BadInput(f"{shown} names no images: add one path a row")
    paths = builder.finish()
    listing = _Metadata(paths).listing()
    first = np.sort(np.unique(keys, return_index=True)[1])
    if repeats := len(keys) - len(first):
        listing.notes.append(f"Repeated rows left out: {repeats}.")
    images, masks = np.frombuffer(pairs, np.int32).reshape(-1, 2)[first].T
    if all(row in listing.problems for row in images.data):
        raise BadInput(
            f"No image in {shown} can be read, where paths are relative to the manifest's folder. "
            + listing.problems[0]
        )
    return listing, paths[images], masks


def _located_rows(url: str) -> Iterator[tuple[str, str]]:
    """Where each image and its mask are."""
    try:
        data = read_file(url)
    except FileNotFoundError as error:
        raise BadInput(f"{error}: check the path") from None
    base = (url.partition("?")[0] if is_http(url) else url).rpartition("/")[0] or "/"
    for image, mask in manifest_rows(without_secrets(url), data):
        yield _located(image, base), mask and _located(mask, base)


def _located(path: str, base: str) -> str:
    """macOS writes "é" as two characters, so a manifest and a disk may spell a name differently."""
    written = absolute(path, base)
    if path.isascii() or is_url(written):
        return written
    spellings = [written, *(absolute(normalize(form, path), base) for form in ("NFC", "NFD"))]
    return next((file for file in spellings if isinstance(_stat(file), Entry)), written)


class _Metadata:
    """Sizes and stamps, from listings where those take fewer requests."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.stamps = np.zeros(len(paths), "V16")
        self.sizes = np.zeros(len(paths), np.int64)
        self.settled = np.zeros(len(paths), bool)
        self.problems: dict[int, str] = {}

    def listing(self) -> Listing:
        buckets: dict[str, set[str]] = {}
        for folder in filter(_is_listable, self.paths.folders):
            buckets.setdefault(split_root(folder)[0], set()).add(folder)
        for folders in buckets.values():
            # A bucket may allow reading but not listing, or hold a key that breaks its listing.
            with suppress(AccessRefused, BadInput):
                self._list_bucket(folders)
        self._ask(where(~self.settled))
        stamps, sizes = from_numpy(self.stamps), from_numpy(self.sizes)
        return Listing("", self.paths, stamps, sizes, self.problems)

    def _list_bucket(self, folders: set[str]) -> None:
        """Folders far apart in a large bucket are listed one by one."""
        if self._list(folders) or len(folders) == 1:
            return
        counts = np.bincount(self.paths.folder_of[~self.settled])
        for folder in folders & {self.paths.folders[at] for at in where(counts > _LISTED_PER_FILE)}:
            self._list({folder})

    def _list(self, folders: set[str]) -> bool:
        """Lists what holds the folders. Gives up, with False, if that is mostly other files."""
        root = "/".join(words.shared_start([folder.split("/")[:-1] for folder in folders]))
        wanted = self.paths[self.paths.within(folders.__contains__) & ~self.settled]
        keys = np.fromiter((hash(folder + file) for folder, file in wanted), np.int64, len(wanted))
        order = np.argsort(keys)
        keys, rows = keys[order], wanted.rows[order]
        entries = Folder(root).list()
        for _ in range(1 + len(wanted) * _LISTED_PER_FILE // _PAGE):
            page = list(islice(entries, _PAGE))
            found = np.array([hash(f"{root}/{entry.name}") for entry in page], np.int64)
            starts, stops = np.searchsorted(keys, found), np.searchsorted(keys, found, "right")
            for at in where(starts < stops):
                for row in rows[starts[at] : stops[at]]:
                    self._record(row, f"{root}/{page[at].name}", page[at])
            if self.settled[rows].all():
                return True
            if len(page) < _PAGE:
                absent = wanted[~self.settled[wanted.rows]]
                for row, (folder, file) in zip(absent.rows, absent, strict=True):
                    self._record(row, folder + file, _missing(folder + file))
                return True
        return False

    def _ask(self, rows: Rows) -> None:
        """One request for each file."""
        place = next(filter(is_url, self.paths.folders), "/")
        urls, again = tee(folder + file for folder, file in self.paths[rows])
        for row, url, answer in zip(rows.data, again, overlapped(place, _stat, urls), strict=True):
            self._record(row, url, answer)

    def _record(self, row: int, url: str, answer: Entry | str) -> None:
        self.settled[row] = True
        if isinstance(answer, str):
            self.problems[int(row)], self.stamps[row] = answer, stamp(url, 0, "")
        else:
            self.sizes[row], self.stamps[row] = answer.size, stamp(url, answer.size, answer.version)


def _is_listable(folder: str) -> bool:
    return is_url(folder) and not is_http(folder) and split_member(folder)[1] is None


def _stat(url: str) -> Entry | str:
    """The file's entry, or why there is none."""
    try:
        return stat_file(url)
    except FileNotFoundError:
        return _missing(url)
    except BadInput as error:
        return str(error)


def _missing(url: str) -> str:
    return f"The manifest names a file that does not exist: {without_secrets(url)}"
