"""Which data an output folder holds results of, so that two data sets of one name stay apart."""

import json
import os
import tomllib
from collections.abc import Iterable
from contextlib import suppress

from flows.results.layout import JOB_FILE, ORIGINS_FILE
from storage.errors import BadInput
from storage.folder import Folder
from storage.folder.locations import is_url
from storage.folder.redaction import without_secrets


def origins_of(folder: Folder) -> list[set[str]]:
    """For each body of data that the folder has seen, all ways to spell its locations."""
    with suppress(FileNotFoundError, ValueError):
        return [set(origin) for origin in json.loads(folder.read(ORIGINS_FILE))]
    # Version 0.1 left only its job file.
    with suppress(FileNotFoundError, BadInput, ValueError, KeyError, TypeError):
        job = tomllib.loads(folder.read(JOB_FILE).decode())
        return [_spellings(job["out"], [dataset["images"] for dataset in job["datasets"]])]
    return []


def is_own(folder: Folder, locations: Iterable[str]) -> bool:
    """Whether the folder has seen any of this data, or holds it."""
    spellings = _spellings(folder.url, locations)
    is_inside = any(f"{spelling}/".startswith(f"{folder.url}/") for spelling in spellings)
    return is_inside or any(origin & spellings for origin in origins_of(folder))


def is_taken(folder: Folder, locations: Iterable[str]) -> bool:
    """Whether the folder has seen other data only."""
    return bool(origins_of(folder)) and not is_own(folder, locations)


def is_shared(folder: Folder, locations: Iterable[str]) -> bool:
    """Whether the folder has seen any other data."""
    spellings = _spellings(folder.url, locations)
    return any(not origin & spellings for origin in origins_of(folder))


def record_origin(folder: Folder, locations: Iterable[str]) -> None:
    spellings, origins = _spellings(folder.url, locations), origins_of(folder)
    joined = spellings.union(*(origin for origin in origins if origin & spellings))
    others = [origin for origin in origins if not origin & spellings]
    folder.write(ORIGINS_FILE, json.dumps([sorted(each) for each in (*others, joined)]).encode())


def _spellings(folder: str, locations: Iterable[str]) -> set[str]:
    """The path from the folder is among them, since a project may be moved with its runs."""
    spellings = set()
    for given in locations:
        spellings.add(location := without_secrets(given).rstrip("/").removesuffix("/images"))
        if not is_url(location):
            spellings.add(os.path.realpath(location))
            if not is_url(folder):
                spellings.add(os.path.relpath(location or "/", folder))
    return spellings
