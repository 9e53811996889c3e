"""What a listing says about a file."""

from typing import NamedTuple

ANY_VERSION = ""  # for a reader that can tell from the bytes whether they are the right ones


class Entry(NamedTuple):
    """A file's name, its size in bytes and its modification time in seconds since the epoch.

    `version` changes whenever the content may have. It is empty where a web server gives no way
    to tell. `is_link` marks a symbolic link in the listing of a disk.
    """

    name: str
    size: int
    modified: float
    version: str
    is_link: bool = False


class Replaced(Exception):
    """The file is no longer the version that was asked for."""
