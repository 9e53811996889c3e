"""Folders of ready masks or maps."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from storage.datasets import columns, words
from storage.datasets.listing import paths_of, rows_at
from storage.datasets.matching import match_across
from storage.datasets.naming import sorted_names
from storage.datasets.sources import list_location


def list_pictures(location: str) -> pa.Table:
    """The pictures and .npy files in a folder or zip: `name` (sorted), `file`, `stamp`, `bytes`."""
    listing = list_location(location, words.PICTURE_EXTENSIONS)
    names, order = sorted_names(listing.paths, lambda shared: 0)
    described = listing.describe(listing.paths.rows[order])
    return pa.Table.from_arrays([names, *described], ["name", "file", "stamp", "bytes"])


def match_files(names: Sequence[str] | pa.Array | pa.ChunkedArray, location: str) -> pa.Table:
    """The file at `location` for each name, as `file`, `stamp`, `bytes` and `problem`.

    Files match by relative path without extension. They may keep the name's own extension
    ("a.jpg.png") or share a prefix or suffix ("0001_HS.png"). A name without a file has a row of
    nulls, and one that two files fit has only a `problem`.
    """
    listing = list_location(location, words.PICTURE_EXTENSIONS)
    wanted = paths_of(columns.values(names) if hasattr(names, "to_pylist") else names)
    match = match_across(wanted, listing.paths)
    problems = columns.sparse_text(
        match.conflicts(listing.paths, "files"), np.arange(len(wanted), dtype=np.int32)
    )
    described = listing.describe(rows_at(listing.paths, match.unique()))
    return pa.Table.from_arrays([*described, problems], ["file", "stamp", "bytes", "problem"])
