"""The names by which images are known in scores and outputs: relative and unique.

A name follows from the image's own path, so that it stays as the data set grows.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from itertools import takewhile
from urllib.parse import unquote

from storage.datasets import words
from storage.datasets.data_files import EXTENSIONS, without_pattern
from storage.datasets.folders import Files, folders_of
from storage.datasets.poll import Poll
from storage.folder.locations import (
    file_name,
    is_http,
    is_url,
    server_of,
    tagged,
    without_query,
)
from storage.folder.redaction import short_hash, without_secrets

Prefixes = Mapping[str, list[str]]  # for each folder, the parts with which its files' names begin


def names_of(
    files: Files, prefixes: Prefixes, identity: Callable[[int], str] | None = None
) -> list[str]:
    """Names that would be equal all get a hash of their position's `identity`, or of the path."""
    starts = as_folders(prefixes)
    names = [starts[file.folder] + file_name(file.folder, file.name) for file in files]
    return told_apart(names, identity or (lambda at: files[at].path))


def told_apart(names: list[str], identity: Callable[[int], str]) -> list[str]:
    counts = Counter(names)
    return [
        tagged(name, short_hash(identity(at))) if counts[name] > 1 else name
        for at, name in enumerate(names)
    ]


def as_folders(prefixes: Prefixes) -> dict[str, str]:
    return {folder: "".join(f"{part}/" for part in parts) for folder, parts in prefixes.items()}


def from_given_folder(files: Files) -> Prefixes:
    """A link that is given by itself is known by its file's name."""
    return {at: [] if is_http(at) else words.plain_parts(at) for at in folders_of(files)}


def from_deepest_folder(files: Files, poll: Poll) -> Prefixes:
    return _without_start(files, len, poll)


def from_image_folder(files: Files, poll: Poll) -> Prefixes:
    """Leaves out "images/" and "datasets/imgs/", but not "2026-01/images/"."""

    def depth(shared: list[str]) -> int:
        start = enumerate(takewhile(words.is_generic, shared), 1)
        return max((at for at, part in start if words.names_images(part)), default=0)

    return _without_start(files, depth, poll)


def from_manifest(files: Files, folder: str) -> Prefixes:
    """The way from the manifest's folder, less "../" and "images/", or else from the server."""
    home, server = _parts(folder), server_of(folder)

    def prefix(folder: str) -> list[str]:
        parts = _parts(folder)
        if server_of(folder) == server:
            parts = parts[len(words.shared_start([home, parts])) :]
        return parts[1:] if parts[:1] == ["images"] else parts

    return {folder: prefix(folder) for folder in folders_of(files)}


def dataset_name(location: str) -> str:
    """Gives "ECSSD" for ECSSD, ECSSD/images, ECSSD/masks, ECSSD.zip and ECSSD.csv."""
    parts = _parts(without_pattern(location)) or ["images"]
    if words.extension(parts[-1]) in {"zip", *EXTENSIONS}:
        parts[-1] = words.stem(parts[-1])
    while len(parts) > 1 and (words.names_images(parts[-1]) or words.names_masks(parts[-1])):
        rest, parent = words.without_role(parts[-1]), words.without_role(parts[-2])
        if rest and rest != parent:
            break
        parts.pop()
    return parts[-1]


def _parts(location: str) -> list[str]:
    if not is_url(location):
        return words.plain_parts(location)
    server, _, path = without_query(without_secrets(location)).partition("://")[2].partition("/")
    path = unquote(path) if is_http(location) else path
    return words.plain_parts(f"{server.replace(':', '_')}/{path}")


def _without_start(files: Files, depth: Callable[[list[str]], int], poll: Poll) -> Prefixes:
    """`depth` says how many to leave out of the folders that all the paths begin with."""
    whole = from_given_folder(files)
    ends = [min(whole.values()), max(whole.values())] if whole else []
    start = depth(poll.ask(ends, words.shared_start))
    return {folder: parts[start:] for folder, parts in whole.items()}
