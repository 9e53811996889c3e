"""Folders that hold only masks, or only maps that another program has made."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from storage.arrow import Column, each_value
from storage.datasets.aliases import in_aliased_folders, match_once
from storage.datasets.folders import list_location
from storage.datasets.layouts import find_layout
from storage.datasets.listing import Listing, Paths, paths_of, rows_at
from storage.datasets.matching import Match
from storage.datasets.naming import from_deepest_folder, from_given_folder, sorted_names
from storage.datasets.rows import sparse_text


def list_masks(location: str) -> pa.Table:
    """The masks in a folder or zip: `name` (sorted), `file`, `stamp` and `bytes`.

    Of a whole data set, only its masks. Of any other folder, every picture and .npy file.
    """
    listing = list_location(location)
    layout = find_layout(listing)
    masks = layout.masks if layout.match else listing.paths
    masks = masks[~in_aliased_folders(listing, masks)]
    prefixes = from_deepest_folder if layout.match else from_given_folder
    names, order = sorted_names(masks, prefixes(masks))
    described = listing.describe(masks.rows[order])
    return pa.Table.from_arrays([names, *described], ["name", "file", "stamp", "bytes"])


def match_files(names: Sequence[str] | Column, location: str) -> tuple[pa.Table, Paths]:
    """Each name's `file`, `stamp`, `bytes` and `problem` at `location`, and the files left over.

    Files match by relative path without extension. They may keep the name's own extension
    ("a.jpg.png") or share a prefix or suffix ("0001_HS.png"). A name without a file has a row of
    nulls, and one that two files fit has only a `problem`.
    """
    listing = list_location(location)
    files, match = match_names(each_value(names) if hasattr(names, "to_pylist") else names, listing)
    problems = sparse_text(match.conflicts(files, "files"), np.arange(len(names), dtype=np.int32))
    described = listing.describe(rows_at(files, match.unique()))
    table = pa.Table.from_arrays([*described, problems], ["file", "stamp", "bytes", "problem"])
    is_used = np.isin(np.arange(len(files)), [match.chosen, match.rival])
    return table, files[~is_used]


def match_names(names: Iterable[str], listing: Listing) -> tuple[Paths, Match]:
    """The files need not repeat the folders that all the names begin with, such as a bucket."""
    choices = [whole := paths_of(names)]
    if whole:
        shorter = from_deepest_folder(whole)
        folders = ["".join(f"{part}/" for part in shorter[folder]) for folder in whole.folders]
        if folders != whole.folders:
            choices.append(replace(whole, folders=folders))
    return match_once(choices, listing, listing.paths)
