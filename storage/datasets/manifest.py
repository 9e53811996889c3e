"""A manifest as a listing: the files that it names, with their sizes and stamps."""

from array import array
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np

from storage.arrow import from_numpy
from storage.datasets import words
from storage.datasets.listing import Listing, Paths, PathsBuilder, stamp
from storage.datasets.manifest_rows import manifest_rows
from storage.datasets.rows import NONE, Rows, where
from storage.errors import BadInput
from storage.folder import Entry, Folder, absolute, read_file, stat_file
from storage.folder.archive import split_member
from storage.folder.locations import is_http, is_url, split_root, without_secrets

_PAGE = 1000
_LISTED_PER_FILE = 50  # listing this many objects takes about as long as asking for one
_REQUESTS_AT_ONCE = 16


def read_manifest(url: str) -> tuple[Listing, Paths, Rows]:
    """All the files named, the images among them, and the row of each image's mask."""
    try:
        data = read_file(url)
    except FileNotFoundError:
        raise BadInput(f"{without_secrets(url)} does not exist: check the path") from None
    base = url.rpartition("/")[0] or "/"
    builder, pairs, keys = PathsBuilder(), array("i"), array("q")
    for row in manifest_rows(url, data):
        files = [absolute(path, base) if path else "" for path in row]
        keys.append(hash(tuple(files)))
        for file in files:
            pairs.append(len(builder) if file else NONE)
            if "\0" in file:
                raise BadInput(f'{url} is not plain text: save it as "CSV UTF-8"')
            if file:
                builder.add(file)
    del data
    if not pairs:
        raise BadInput(f"{url} names no images: add one path a row")
    paths = builder.finish()
    listing = _Metadata(paths).listing()
    first = np.sort(np.unique(keys, return_index=True)[1])
    if repeats := len(keys) - len(first):
        listing.notes.append(f"Repeated rows left out: {repeats}.")
    images, masks = np.frombuffer(pairs, np.int32).reshape(-1, 2)[first].T
    if all(row in listing.problems for row in images.data):
        raise BadInput(
            f"None of the images in {url} exists, such as {without_secrets(paths.path(0))}: "
            "write paths relative to the manifest's folder"
        )
    return listing, paths[images], masks


class _Metadata:
    """Sizes and stamps, from listings where those take fewer requests."""

    def __init__(self, paths: Paths) -> None:
        self.paths = paths
        self.stamps = np.zeros(len(paths), "V16")
        self.sizes = np.zeros(len(paths), np.int64)
        self.settled = np.zeros(len(paths), bool)
        self.problems: dict[int, str] = {}

    def listing(self) -> Listing:
        groups: dict[str, list[str]] = {}
        for folder in filter(_is_listable, self.paths.folders):
            groups.setdefault(split_root(folder)[0], []).append(folder)
        for folders in groups.values():
            # Folders far apart in a large bucket are listed one by one instead.
            if not self._list(set(folders)) and len(folders) > 1:
                counts = np.bincount(self.paths.folder_of[~self.settled])
                for folder in {self.paths.folders[at] for at in where(counts > _LISTED_PER_FILE)}:
                    if folder in folders:
                        self._list({folder})
        self._ask(where(~self.settled))
        stamps, sizes = from_numpy(self.stamps), from_numpy(self.sizes)
        return Listing("", self.paths, stamps, sizes, self.problems)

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
        with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            for start in range(0, len(rows), _PAGE):
                page = rows[start : start + _PAGE]
                urls = [folder + file for folder, file in self.paths[page]]
                answers = pool.map(_stat, urls) if any(map(is_url, urls)) else map(_stat, urls)
                for row, url, answer in zip(page, urls, answers, strict=True):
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
