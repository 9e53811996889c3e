"""What a folder of ready maps says about its method: `published/HS/ECSSD` holds the maps of HS."""

import re
from collections.abc import Sequence

from storage.folder.locations import without_query
from storage.folder.redaction import without_secrets

ANY_DATASET = "{dataset}"


def for_any_dataset(folder: str, datasets: Sequence[str]) -> str:
    """Maps filed under one data set's name must not meet another's images of equal names."""
    if len(datasets) < 2 or ANY_DATASET in folder or folder != without_query(folder):
        return folder
    names = "|".join(map(re.escape, datasets))
    for after in (r"(\.zip)?/?$", "/[^/]+/?$"):
        if found := re.search(f"(?<=[^/]/)({names})(?={after})", folder):
            return folder[: found.start()] + ANY_DATASET + folder[found.end() :]
    return folder


def names_of(folders: Sequence[str], datasets: Sequence[str]) -> list[str]:
    """Each by its last name or, for `a/maps` and `b/maps`, by the last in which they all differ."""
    paths = [_telling_parts(folder, datasets) for folder in folders]
    for depth in range(1, min(map(len, paths)) + 1):
        names = [parts[-depth] for parts in paths]
        if len(set(map(str.casefold, names))) == len(names):
            return names
    return [without_secrets(folder).strip("/").replace("/", "-") for folder in folders]


def _telling_parts(folder: str, datasets: Sequence[str]) -> list[str]:
    """Less any ending that does not name a method, as in `maps/ft/1/ECSSD`."""
    path = without_query(without_secrets(folder)).rstrip("/").removesuffix(".zip")
    above, _, last = path.rpartition("/")
    if above and last.casefold() in (ANY_DATASET, *map(str.casefold, datasets)):
        path = above
    return list(filter(None, re.sub(r"(/maps/[^/]+)/1$", r"\1", path).split("/"))) or ["maps"]
