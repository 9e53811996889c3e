"""What a listing says about a file."""

from typing import NamedTuple


class Entry(NamedTuple):
    """A file's name, its size in bytes and its modification time in seconds since the epoch.

    `version` changes whenever the content may have.
    """

    name: str
    size: int
    modified: float
    version: str


class Replaced(Exception):
    """The file is no longer the version that was asked for."""
