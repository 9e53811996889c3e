"""Folders that hold only masks, or only maps that another program has made."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from storage.arrow import Column, each_value
from storage.datasets.folders import list_location
from storage.datasets.layouts import find_layout
from storage.datasets.listing import Paths, paths_of, rows_at
from storage.datasets.matching import match_across
from storage.datasets.naming import deepest_folder, given_folder, sorted_names
from storage.datasets.rows import sparse_text


def list_masks(location: str) -> pa.Table:
    """The masks in a folder or zip: `name` (sorted), `file`, `stamp` and `bytes`.

    Of a whole data set, only its masks. Of any other folder, every picture and .npy file.
    """
    listing = list_location(location)
    layout = find_layout(listing)
    masks = layout.masks if layout.match else listing.paths
    names, order = sorted_names(masks, deepest_folder if layout.match else given_folder)
    described = listing.describe(masks.rows[order])
    return pa.Table.from_arrays([names, *described], ["name", "file", "stamp", "bytes"])


def match_files(names: Sequence[str] | Column, location: str) -> tuple[pa.Table, Paths]:
    """Each name's `file`, `stamp`, `bytes` and `problem` at `location`, and the files left over.

    Files match by relative path without extension. They may keep the name's own extension
    ("a.jpg.png") or share a prefix or suffix ("0001_HS.png"). A name without a file has a row of
    nulls, and one that two files fit has only a `problem`.
    """
    listing = list_location(location)
    wanted = paths_of(each_value(names) if hasattr(names, "to_pylist") else names)
    match = match_across(wanted, listing.paths)
    problems = sparse_text(
        match.conflicts(listing.paths, "files"), np.arange(len(wanted), dtype=np.int32)
    )
    described = listing.describe(rows_at(listing.paths, match.unique()))
    table = pa.Table.from_arrays([*described, problems], ["file", "stamp", "bytes", "problem"])
    is_used = np.isin(np.arange(len(listing.paths)), [match.chosen, match.rival])
    return table, listing.paths[~is_used]
