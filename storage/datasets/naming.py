"""The names by which images are known in scores and outputs: relative, unique and sorted."""

from collections.abc import Callable
from itertools import count
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc

from storage.arrow import from_texts, sort_order, take
from storage.datasets import words
from storage.datasets.listing import Paths
from storage.datasets.manifest_formats import MANIFEST_EXTENSIONS
from storage.datasets.rows import Rows
from storage.folder.locations import is_http, without_secrets


def sorted_names(paths: Paths, start: Callable[[list[str]], int]) -> tuple[pa.Array, Rows]:
    """The names in order, and the position in `paths` of each.

    `start` is one of the three functions below. It is given the folders that all the paths begin
    with, and says how many of them the names leave out.
    """
    parts = {folder: words.plain_parts(folder) for folder in paths.used_folders()}
    depth = start(words.shared_start(list(parts.values())))
    prefixes = {folder: "".join(f"{p}/" for p in parts[folder][depth:]) for folder in parts}
    named = (prefixes[folder] + _file_name(folder, file) for folder, file in paths)
    names, order = _sort(from_texts(named))
    if pc.any(pc.equal(names[1:], names[:-1])).as_py():
        names, reorder = _sort(_numbered(names, paths[order]))
        order = order[reorder]
    return names, order


def given_folder(shared: list[str]) -> int:
    return 0


def deepest_folder(shared: list[str]) -> int:
    return len(shared)


def image_folder(shared: list[str]) -> int:
    """The last that is named for images."""
    return max((at + 1 for at, part in enumerate(shared) if words.names_images(part)), default=0)


def dataset_name(location: str) -> str:
    """Gives "ECSSD" for ECSSD, ECSSD/images, ECSSD/masks, ECSSD.zip and ECSSD.csv."""
    parts = words.plain_parts(without_secrets(location).split("://", 1)[-1]) or ["images"]
    if words.extension(parts[-1]) in {"zip", *MANIFEST_EXTENSIONS}:
        parts[-1] = words.stem(parts[-1])
    while len(parts) > 1 and (words.names_images(parts[-1]) or words.names_masks(parts[-1])):
        rest, parent = words.without_role(parts[-1]), words.without_role(parts[-2])
        if rest and rest != parent:
            break
        parts.pop()
    return parts[-1]


def _file_name(folder: str, file: str) -> str:
    if is_http(folder):  # the query may hold a signature
        file = unquote(file.partition("?")[0]).replace("/", "_")
    return "_" if file in ("", ".", "..") else file


def _sort(names: pa.Array) -> tuple[pa.Array, Rows]:
    order = sort_order(names)
    return take(names, order), order


def _numbered(names: pa.Array, paths: Paths) -> pa.Array:
    """Tells equal names apart as "a.jpg" and "a~2.jpg", in the order of their full paths."""
    wanted = names.to_pylist()
    taken, given = set(wanted), set()
    for _, position in sorted(zip(paths, count())):
        name = wanted[position]
        if name in given:
            ending = name[len(words.stem(name)) :]
            numbered = (f"{words.stem(name)}~{number}{ending}" for number in count(2))
            wanted[position] = next(other for other in numbered if other not in taken)
            taken.add(wanted[position])
        given.add(name)
    return from_texts(wanted)
