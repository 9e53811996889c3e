"""The names by which images are known in scores and outputs: relative, unique and sorted.

A name follows from the image's own path, so that it stays as the data set grows.
"""

from collections.abc import Callable, Mapping
from itertools import pairwise, takewhile
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from storage.arrow import from_texts, sort_order, take
from storage.datasets import words
from storage.datasets.listing import Paths
from storage.datasets.manifest_formats import MANIFEST_EXTENSIONS
from storage.datasets.poll import Poll
from storage.datasets.rows import Rows
from storage.folder.locations import (
    file_name,
    is_http,
    is_url,
    server_of,
    split_name,
    tagged,
    without_query,
)
from storage.folder.redaction import short_hash, without_secrets

Prefixes = Mapping[str, list[str]]  # for each folder, the parts with which its files' names begin


def sorted_names(
    paths: Paths, prefixes: Prefixes, identity: Callable[[int], str] | None = None
) -> tuple[pa.Array, Rows]:
    """The names in order, and the position in `paths` of each.

    Names that would be equal all get a hash of their position's `identity`, by default the path.
    """
    starts = {folder: "".join(f"{part}/" for part in parts) for folder, parts in prefixes.items()}
    names, order = _sort(from_texts(starts[at] + file_name(at, file) for at, file in paths))
    if pc.any(pc.equal(names[1:], names[:-1])).as_py():
        texts = names.to_pylist()
        shared = {name for name, following in pairwise(texts) if name == following}
        for at, position in enumerate(order.tolist()):
            if texts[at] in shared:
                texts[at] = tagged(texts[at], short_hash((identity or paths.path)(position)))
        names, reorder = _sort(from_texts(texts))
        order = order[reorder]
    return names, order


def from_given_folder(paths: Paths) -> Prefixes:
    """A link that is given by itself is known by its file's name."""
    return {at: [] if is_http(at) else words.plain_parts(at) for at in paths.used_folders()}


def from_deepest_folder(paths: Paths, poll: Poll) -> Prefixes:
    return _without_start(paths, len, poll)


def from_image_folder(paths: Paths, poll: Poll) -> Prefixes:
    """Leaves out "images/" and "datasets/imgs/", but not "2026-01/images/"."""

    def depth(shared: list[str]) -> int:
        start = enumerate(takewhile(words.names_no_subject, shared), 1)
        return max((at for at, part in start if words.names_images(part)), default=0)

    return _without_start(paths, depth, poll)


def from_manifest(paths: Paths, manifest: str) -> Prefixes:
    """The way from the manifest's folder, less "../" and "images/", or else from the server."""
    home, server = _parts(split_name(manifest)[0]), server_of(manifest)

    def prefix(folder: str) -> list[str]:
        parts = _parts(folder)
        if server_of(folder) == server:
            parts = parts[len(words.shared_start([home, parts])) :]
        return parts[1:] if parts[:1] == ["images"] else parts

    return {folder: prefix(folder) for folder in paths.used_folders()}


def dataset_name(location: str) -> str:
    """Gives "ECSSD" for ECSSD, ECSSD/images, ECSSD/masks, ECSSD.zip and ECSSD.csv."""
    parts = _parts(location) or ["images"]
    if words.extension(parts[-1]) in {"zip", *MANIFEST_EXTENSIONS}:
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


def _without_start(paths: Paths, depth: Callable[[list[str]], int], poll: Poll) -> Prefixes:
    """`depth` says how many to leave out of the folders that all the paths begin with."""
    whole = from_given_folder(paths)
    ends = [min(whole.values()), max(whole.values())] if whole else []
    start = depth(poll.ask(ends, words.shared_start))
    return {folder: parts[start:] for folder, parts in whole.items()}


def _sort(names: pa.Array) -> tuple[pa.Array, Rows]:
    order = sort_order(names)
    return take(names, order), order
