"""A manifest as a listing: the files that it names, with their sizes and stamps."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from operator import attrgetter
from typing import Any, ClassVar
from unicodedata import normalize

from storage.datasets import words
from storage.datasets.columns import Columns
from storage.datasets.data_files import DataFile, pattern_start
from storage.datasets.folders import File, Files, Walk
from storage.datasets.manifest_formats import Row, parquet_rows, text_rows
from storage.datasets.poll import Poll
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
from storage.folder.members import is_parquet
from storage.folder.redaction import short_hash, tokens_of, with_secrets, without_secrets
from storage.overlap import overlapped

PRIVATE_LINKS = "# The secrets of these links are kept in the home folder of their user.\n"
"""The first line of a manifest whose files went through `keep_private`."""

_PAGE = 1000
_LISTED_PER_FILE = 50  # listing this many objects takes about as long as asking for one


@dataclass(repr=False)
class ManifestWalk(Walk):
    """Yields the rows of a manifest's files."""

    kind: ClassVar[Any] = Row

    files: Sequence[DataFile] = ()
    columns: Columns = field(default_factory=Columns)

    def shares(self, count: int) -> list[Walk]:
        firsts = range(min(count, len(self.files)))
        return [replace(self, files=self.files[first::count]) for first in firsts]

    def __add__(self, other: Walk) -> Walk:
        return self

    def __iter__(self) -> Iterator[Row]:
        for file in self.files:
            yield from _located_rows(file, folder_of(self.url), self.columns)

    def location(self, entry: Row) -> str:
        return entry.image or _name_of_empty(entry, self.url)


class BucketWalk(ManifestWalk):
    """Yields what buckets list of a manifest's files and their neighbours, for all its pieces."""

    kind = File

    def shares(self, count: int) -> list[Walk]:
        return [self]

    def __iter__(self) -> Iterator[Any]:
        urls = (url for row in super().__iter__() for url in (row.image, row.mask))
        return _list_buckets(urls, whole=[])

    def location(self, entry: Any) -> str:
        return entry.path


def folder_of(manifest: str) -> str:
    """Where its relative paths start: beside its file or its folder of parts."""
    return split_name(manifest[: pattern_start(manifest)])[0]


def _name_of_empty(row: Row, manifest: str) -> str:
    """A row without an image fails under a name that says where it is."""
    return f"{without_query(folder_of(manifest))}row {row.number} of {row.file}"


def read_manifest(
    walk: ManifestWalk, rows: list[Row], listed: Files | None, poll: Poll
) -> list[tuple[File, File | None, Row]]:
    """The image and mask of each of some rows. `listed` is from the `BucketWalk` of a piece."""
    url, in_order = walk.url, attrgetter("file", "number")
    shown, files, distinct = without_secrets(url), {}, {}
    if not poll.any(rows):
        raise BadInput(f"{shown} names no images: add one path a row")
    for written in sorted(rows, key=in_order):
        row = written._replace(image=written.image or _name_of_empty(written, url))
        if not written.image:
            of_mask = f" for the mask {without_secrets(row.mask)}" if row.mask else ""
            problem = f"Row {row.number} of the manifest names no image{of_mask}: add it"
            files[row.image] = _file(row.image, problem)
        # Of repeated rows the last counts, since it has the newest signature.
        own_id = walk.columns.id and row.id
        distinct[without_secrets(row.image), without_secrets(row.mask), own_id] = row
    rows = sorted(distinct.values(), key=in_order)
    cells = (cell for row in rows for cell in (row.image, row.mask))
    urls = list(dict.fromkeys(cell for cell in cells if cell and cell not in files))
    files |= _in_buckets(urls) if listed is None else {file.path: file for file in listed}
    outage = _ask_for_missing(urls, files)
    if not poll.any(any(not files[row.image].problem for row in rows)):
        _, problem = poll.first(((row.number, files[row.image].problem) for row in rows), (0, ""))
        raise outage or BadInput(
            f"No image in {shown} can be read, where paths are relative to the manifest's folder. "
            + problem
        )
    return [(files[row.image], files.get(row.mask), row) for row in rows]


def _located_rows(manifest: DataFile, base: str, columns: Columns) -> Iterator[Row]:
    """Where each image and its mask are."""
    try:
        data = read_file(manifest.url)
    except FileNotFoundError as error:
        raise BadInput(f"{error}: check the path") from None
    read = parquet_rows if is_parquet(manifest.url) else text_rows
    rows = partial(read, without_query(manifest.url), data, columns)
    shared: set[int] = set()
    if b"?" in data or is_parquet(manifest.url):  # or it has no queries
        shared = _shared_addresses(absolute(cell, base) for cell in _with_queries(rows()))
    is_private = data.startswith(PRIVATE_LINKS.encode())

    def locate(cell: str) -> str:
        file = cell and _located(cell, base)
        if is_private:
            return with_secrets(file)
        if shared and hash(without_secrets(file)) in shared:
            return f"{file}#{short_hash(tokens_of(file))}"  # a fragment is not sent
        return file

    for row in rows():
        yield Row(row.number, locate(row.image), locate(row.mask), row.id, manifest.name)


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
    return next((file for file in spellings if not _stat(file).problem), written)


def _in_buckets(urls: list[str]) -> dict[str, File]:
    """Those of the files that listings tell of, in fewer requests than asking for each."""
    pending, found, whole = set(filter(_is_listable, urls)), {}, list[str]()
    for file in _list_buckets(urls, whole):
        if file.path in pending:
            found[file.path] = file
            pending.remove(file.path)
            if not pending:
                break
    return found | {
        url: _file(url, _missing(url)) for url in pending if url.startswith(tuple(whole))
    }


def _list_buckets(urls: Iterable[str], whole: list[str]) -> Iterator[File]:
    """Lists what holds the files. `whole` gains the prefixes that were listed to their end."""

    def below(counts: Mapping[str, int]) -> Generator[File, None, bool]:
        """Gives up, with False, where the listing is mostly of other files."""
        root = "/".join(words.shared_start([folder.split("/")[:-1] for folder in counts]))
        most = _PAGE * (1 + sum(counts.values()) * _LISTED_PER_FILE // _PAGE)
        for count, entry in enumerate(Folder(root).list(), 1):
            yield _file(f"{root}/{entry.name}", entry)
            if count == most:
                return False
        whole.append(f"{root}/")
        return True

    buckets: dict[str, Counter[str]] = defaultdict(Counter)
    for url in filter(_is_listable, urls):
        buckets[split_root(url)[0]][split_name(url)[0]] += 1
    for counts in buckets.values():
        # A bucket may allow reading but not listing, or hold a key that breaks its listing.
        with suppress(AccessRefused, BadInput):
            if not (yield from below(counts)) and len(counts) > 1:
                for folder, count in counts.items():  # which lie far apart in a large bucket
                    if count > _LISTED_PER_FILE:
                        yield from below({folder: count})


def _ask_for_missing(urls: list[str], files: dict[str, File]) -> StorageFault | None:
    """Adds the files that `files` lacks, with one request each.

    Only a fault of the server of most of the files stops the run. That of another is returned.
    """
    servers = [server_of(url) for url in urls]
    main = max(counts := Counter(servers), key=counts.__getitem__, default="")
    add_witnesses(list(compress(urls, map(main.__eq__, servers)))[:: counts[main] // WITNESSES + 1])
    essential = {"", main} if 2 * counts[main] > len(urls) else {""}
    silent, outage = set[str](), None

    def ask(url: str) -> File:
        nonlocal outage
        if silent and server_of(url) in silent:
            return _file(url, f"Cannot read {without_secrets(url)}: its server does not answer")
        try:
            return _stat(url)
        except StorageFault as fault:
            if (server := server_of(url)) in essential:
                raise
            if isinstance(fault, Unavailable) and not fault.status:
                silent.add(server)
            outage = fault
            return _file(url, str(fault))

    missing = [url for url in urls if url not in files]
    answers = overlapped(next(filter(is_url, missing), "/"), ask, missing)
    files.update(zip(missing, answers, strict=True))
    return outage


def _is_listable(url: str) -> bool:
    return is_url(url) and not is_http(url) and split_member(url)[1] is None


def _file(url: str, answer: Entry | str) -> File:
    """From its entry, or from the reason why there is none."""
    if isinstance(answer, str):
        return File(*split_name(url), problem=answer)
    return File(*split_name(url), answer.size, answer.version)


def _stat(url: str) -> File:
    try:
        return _file(url, stat_input(url))
    except FileNotFoundError:
        return _file(url, _missing(url))
    except BadInput as error:
        return _file(url, str(error))


def _missing(url: str) -> str:
    return f"The manifest names a file that does not exist: {without_secrets(url)}"
