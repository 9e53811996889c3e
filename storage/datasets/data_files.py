"""Which files a data set of shards, or a catalogue, is made of: one, a folder's or a pattern's."""

import os
import re
from collections.abc import Iterable, Iterator
from itertools import product
from typing import NamedTuple

from storage.datasets import words
from storage.datasets.folders import Walk
from storage.errors import BadInput
from storage.folder import Entry, Folder, stat_file
from storage.folder.locations import is_http, is_url, split_name, without_query
from storage.folder.redaction import without_secrets
from storage.overlap import overlapped

CATALOGUE_EXTENSIONS = {"csv", "tsv", "txt", "lst", "parquet", "jsonl", "ndjson"}
EXTENSIONS = {"tar", *CATALOGUE_EXTENSIONS}

_BRACES = re.compile(r"\{(\d+\.\.\d+|[^{}]*,[^{}]*)\}")
_WILDCARDS = {"**/": "(?:.*/)?", "*": "[^/]*", "?": "[^/]"}
_COMPRESSED = re.compile(r"\.(tgz|(tar|csv|tsv|jsonl)\.(gz|bz2|xz|zst))$", re.IGNORECASE)


class DataFile(NamedTuple):
    """A shard, or one file of a manifest."""

    url: str
    name: str  # below the folder that was given, or in which the pattern begins
    entry: Entry | None = None  # unless it is still to be asked for

    def stat(self) -> Entry:
        try:
            return self.entry or stat_file(self.url)
        except FileNotFoundError as error:
            raise BadInput(f"{error}: check the path") from None


def find_data_files(walk: Walk) -> list[DataFile]:
    """In the order of their names. There are none in a zip, or where there are loose pictures."""
    url = walk.url
    if _COMPRESSED.search(address := without_query(url)):
        raise BadInput(f"{without_secrets(url)} is compressed as a whole: decompress it first")
    if (start := pattern_start(url)) is not None:
        return _matching(url, start)
    ending = words.extension(address)
    if ending in EXTENSIONS and not os.path.isdir(url):  # noqa: PTH112
        file = DataFile(url, split_name(address)[1])
        if ending != "parquet" or is_http(url) or not is_url(url):
            return [file]
        try:
            return [file._replace(entry=stat_file(url))]
        except FileNotFoundError:  # Spark and Dask give a folder of parts such a name
            return _in_folder(walk) or [file]
    is_file = is_http(url) or ending in {"zip", *words.PICTURE_EXTENSIONS} or "!/" in url
    return [] if is_file else _in_folder(walk)


def pattern_start(url: str) -> int | None:
    """Where the first wildcard or brace stands, if this is a pattern for shards or catalogues."""
    if words.extension(without_query(url)) not in EXTENSIONS or os.path.lexists(url):
        return None
    if is_http(url):
        found = _BRACES.search(url.partition("?")[0])
    else:
        found = re.search(f"[*?]|{_BRACES.pattern}", url)
    return found.start() if found else None


def without_pattern(url: str) -> str:
    """The folder in which a pattern begins. Any other location stays as it is."""
    return url if (start := pattern_start(url)) is None else split_name(url[:start])[0]


def _in_folder(walk: Walk) -> list[DataFile]:
    # Spark and Delta Lake keep their own files under names such as "_temporary".
    entries = [entry for entry in walk.data_files() if "/_" not in f"/{entry.name}"]
    # img2dataset puts a Parquet table of its sources beside each tar file.
    for ending in ("tar", "parquet"):
        if found := [entry for entry in entries if words.extension(entry.name) == ending]:
            return _sorted(DataFile(walk.root + entry.name, entry.name, entry) for entry in found)
    return []


def _matching(pattern: str, start: int) -> list[DataFile]:
    root = split_name(pattern[:start])[0]
    names = list(dict.fromkeys(_expanded(pattern.removeprefix(root))))
    if is_http(root) or not re.search("[*?]", "".join(names)):
        files = [DataFile(root + n, n.partition("?")[0] if is_http(root) else n) for n in names]
        return _sorted(overlapped(root, lambda file: file._replace(entry=file.stat()), files))
    matches = re.compile("|".join(map(_as_regex, names))).fullmatch
    depth = max(float("inf") if "**" in name else name.count("/") for name in names)
    entries = Folder(root).list(skip=lambda folder: folder.count("/") >= depth)
    visible = (e for e in entries if not any(map(words.is_stray, e.name.split("/"))))
    if not (files := [DataFile(root + e.name, e.name, e) for e in visible if matches(e.name)]):
        raise BadInput(f"No file matches {without_secrets(pattern)}: check the pattern")
    return _sorted(files)


def _expanded(pattern: str) -> Iterator[str]:
    """As in a shell and in WebDataset: `{08..10}` keeps its zeros, and `{a,b}` is either."""

    def choices(braces: str) -> list[str]:
        if "," in braces:
            return braces.split(",")
        first, last = sorted(braces.split(".."), key=int)
        width = len(first) if first.startswith("0") else 0
        return [f"{number:0{width}d}" for number in range(int(first), int(last) + 1)]

    pieces = enumerate(_BRACES.split(pattern))
    return map("".join, product(*(choices(text) if at % 2 else [text] for at, text in pieces)))


def _as_regex(pattern: str) -> str:
    pieces = re.split(r"(\*\*/|\*|\?)", pattern)
    return "".join(_WILDCARDS.get(piece) or re.escape(piece) for piece in pieces)


def _sorted(files: Iterable[DataFile]) -> list[DataFile]:
    return sorted(files, key=lambda file: f"{file.name}/")  # as the names of their samples are
