"""A manifest as a listing: the files that it names, with their sizes and stamps."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice, tee
from unicodedata import normalize

import numpy as np

from storage.arrow import from_numpy
from storage.datasets import words
from storage.datasets.folders import Walk
from storage.datasets.listing import Listing, Paths, PathsBuilder, stamp
from storage.datasets.manifest_formats import MANIFEST_EXTENSIONS, Row, manifest_rows
from storage.datasets.poll import Poll
from storage.datasets.rows import NONE, Rows, where
from storage.errors import AccessRefused, BadInput, StorageFault, Unavailable
from storage.folder import Entry, Folder, absolute, read_file
from storage.folder.archive import split_member
from storage.folder.inputs import WITNESSES, add_witnesses, stat_input
from storage.folder.locations import (
    is_http,
    is_url,
    server_of,
    split_name,
    split_root,
    without_query,
)
from storage.folder.redaction import short_hash, tokens_of, with_secrets, without_secrets
from storage.overlap import overlapped

PRIVATE_LINKS = "# The secrets of these links are kept in the home folder of their user.\n"
"""The first line of a manifest whose files went through `keep_private`."""

_PAGE = 1000
_LISTED_PER_FILE = 50  # listing this many objects takes about as long as asking for one


def is_manifest(location: str) -> bool:
    return words.extension(without_query(location)) in MANIFEST_EXTENSIONS


class ManifestWalk(Walk):
    """Yields a manifest's rows."""

    kind = Row

    def __iter__(self) -> Iterator[Row]:
        return located_rows(self.url)

    def location(self, entry: Row) -> str:
        return entry.image or _name_of_empty(entry.number, self.url)


def _name_of_empty(number: int, manifest: str) -> str:
    """A row without an image fails under a name that says where it is."""
    folder, name = split_name(without_query(manifest))
    return f"{folder}row {number} of {name}"


def read_manifest(url: str, rows: list[Row], poll: Poll) -> tuple[Listing, Paths, Rows]:
    """All the files in some rows, the images among them, and the row of each image's mask."""
    shown = without_secrets(url)
    builder, pairs, keys = PathsBuilder(), array("i"), array("q")
    empty: dict[int, str] = {}
    rows.sort()
    for number, image, mask in rows:
        if not image:
            image = _name_of_empty(number, url)
            of_mask = f" for the mask {without_secrets(mask)}" if mask else ""
            empty[len(builder)] = f"Row {number} of the manifest names no image{of_mask}: add it"
        keys.append(hash((without_secrets(image), without_secrets(mask))))
        for file in (image, mask):
            pairs.append(len(builder) if file else NONE)
            if file:
                builder.add(file)
    if not poll.any(pairs):
        raise BadInput(f"{shown} names no images: add one path a row")
    paths = builder.finish()
    metadata = _Metadata(paths, empty)
    listing = metadata.listing()
    # Of repeated rows the last counts, since it has the newest signature.
    last = np.sort(len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1])
    images, masks = np.frombuffer(pairs, np.int32).reshape(-1, 2)[last].T
    if not poll.any(any(row not in listing.problems for row in images.tolist())):
        numbers = (rows[at].number for at in last)
        problems = zip(numbers, map(listing.problems.get, images), strict=True)
        _, problem = poll.first(problems, (0, ""))
        raise metadata.outage or BadInput(
            f"No image in {shown} can be read, where paths are relative to the manifest's folder. "
            + problem
        )
    return listing, paths[images], masks


def located_rows(url: str) -> Iterator[Row]:
    """Where each image and its mask are."""
    try:
        data = read_file(url)
    except FileNotFoundError as error:
        raise BadInput(f"{error}: check the path") from None
    base = split_name(url)[0]
    rows = partial(manifest_rows, without_query(url), data)
    shared: set[int] = set()
    if b"?" in data or words.extension(without_query(url)) == "parquet":  # or it has no queries
        shared = _shared_addresses(absolute(cell, base) for cell in _with_queries(rows()))
    is_private = data.startswith(PRIVATE_LINKS.encode())

    def locate(cell: str) -> str:
        file = cell and _located(cell, base)
        if is_private:
            return with_secrets(file)
        if shared and hash(without_secrets(file)) in shared:
            return f"{file}#{short_hash(tokens_of(file))}"  # a fragment is not sent
        return file

    for number, image, mask in rows():
        yield Row(number, locate(image), locate(mask))


def _with_queries(rows: Iterable[Row]) -> Iterator[str]:
    return (cell for row in rows for cell in (row.image, row.mask) if "?" in cell)


def _shared_addresses(files: Iterable[str]) -> set[int]:
    """Hashes of the links that differ only in a secret that may name their file."""
    first: dict[int, int] = {}
    shared = set()
    for file in files:
        if is_http(file) and split_member(file)[1] is None and (tokens := tokens_of(file)):
            address = hash(without_secrets(file))
            if first.setdefault(address, hash(tokens)) != hash(tokens):
                shared.add(address)
    return shared


def _located(path: str, base: str) -> str:
    """macOS writes "é" as two characters, so a manifest and a disk may spell a name differently."""
    written = absolute(path, base)
    if path.isascii() or is_url(written):
        return written
    spellings = [written, *(absolute(normalize(form, path), base) for form in ("NFC", "NFD"))]
    return next((file for file in spellings if isinstance(_stat(file), Entry)), written)


class _Metadata:
    """Sizes and stamps, from listings where those take fewer requests."""

    def __init__(self, paths: Paths, empty: dict[int, str]) -> None:
        self.paths = paths
        self.stamps = np.zeros(len(paths), "V16")
        self.sizes = np.zeros(len(paths), np.int64)
        self.empty = np.isin(paths.rows, list(empty))
        self.settled = self.empty.copy()
        self.problems = dict(empty)
        self.outage: StorageFault | None = None  # of a server that holds only some of the files

    def listing(self) -> Listing:
        buckets: dict[str, set[str]] = {}
        for folder in filter(_is_listable, self.paths.folders):
            buckets.setdefault(split_root(folder)[0], set()).add(folder)
        for folders in buckets.values():
            # A bucket may allow reading but not listing, or hold a key that breaks its listing.
            with suppress(AccessRefused, BadInput):
                self._list_bucket(folders)
        if self.paths:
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
        """One request for each file. Only the server of most of the files can stop the run."""
        main = self._main_server()
        silent: set[str] = set()

        def ask(url: str) -> Entry | str:
            if silent and server_of(url) in silent:
                return f"Cannot read {without_secrets(url)}: its server does not answer"
            try:
                return _stat(url)
            except StorageFault as fault:
                if (server := server_of(url)) in (main, ""):
                    raise
                if isinstance(fault, Unavailable) and not fault.status:
                    silent.add(server)
                self.outage = fault
                return str(fault)

        place = next(filter(is_url, self.paths.folders), "/")
        urls, again = tee(folder + file for folder, file in self.paths[rows])
        for row, url, answer in zip(rows.data, again, overlapped(place, ask, urls), strict=True):
            self._record(row, url, answer)

    def _main_server(self) -> str | None:
        """That of more than half of the files. Some of them become its witnesses."""
        servers = {folder: server_of(folder) for folder in self.paths.folders}
        counts: Counter[str] = Counter()
        for folder, count in zip(servers, np.bincount(self.paths.folder_of), strict=True):
            counts[servers[folder]] += count
        [(main, count)] = counts.most_common(1)
        files = self.paths[self.paths.within(lambda at: servers[at] == main) & ~self.empty]
        add_witnesses(folder + file for folder, file in files[:: len(files) // WITNESSES + 1])
        return main if 2 * count > len(self.paths) else None

    def _record(self, row: int, url: str, answer: Entry | str) -> None:
        self.settled[row] = True
        if isinstance(answer, str):
            self.problems[int(row)] = answer
        else:
            self.sizes[row], self.stamps[row] = answer.size, stamp(url, answer.size, answer.version)


def _is_listable(folder: str) -> bool:
    return is_url(folder) and not is_http(folder) and split_member(folder)[1] is None


def _stat(url: str) -> Entry | str:
    """The file's entry, or why there is none."""
    try:
        return stat_input(url)
    except FileNotFoundError:
        return _missing(url)
    except BadInput as error:
        return str(error)


def _missing(url: str) -> str:
    return f"The manifest names a file that does not exist: {without_secrets(url)}"
