"""From the path that a user gives to a table of images and their masks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from storage.arrow import each_value, from_texts, take
from storage.datasets import words
from storage.datasets.folders import list_location
from storage.datasets.layouts import find_layout
from storage.datasets.listing import Listing, Paths, rows_at
from storage.datasets.manifest import is_manifest, read_manifest
from storage.datasets.naming import (
    dataset_name,
    from_given_folder,
    from_image_folder,
    from_manifest,
    sorted_names,
)
from storage.datasets.ready_files import match_names
from storage.datasets.rows import NONE, Rows, sparse_text, where
from storage.errors import BadInput
from storage.folder import Folder
from storage.folder.redaction import without_secrets


@dataclass(frozen=True)
class Dataset:
    """Images with their masks, one row each, sorted by name.

    `name`                       unique and relative, such as "cats/a.png"
    `image`, `mask`              URLs for `read_file`
    `image_stamp`, `mask_stamp`  16 bytes that change whenever the file may have
    `image_bytes`, `mask_bytes`  the files' sizes
    `problem`                    why the row cannot be used, or null

    The mask's columns are null where there is none. The URL columns store each folder once: they
    give plain strings through `to_pylist` and `as_py`, but are not text to Arrow's own functions.
    `total` counts the images before any limit. `notes` tell the user which files were left out.
    """

    name: str
    table: pa.Table
    total: int
    notes: tuple[str, ...] = ()


@dataclass
class _Found:
    """The images and their masks, as rows of one listing or of two."""

    listing: Listing
    images: Paths
    mask_listing: Listing
    masks: Rows  # for each image, a row of `mask_listing`
    conflicts: dict[int, str]  # by position in `images`

    def row_text(self, position: int) -> str:
        """An image and its mask, which together tell a manifest's rows apart."""
        mask = self.mask_listing.urls(self.masks[position : position + 1])[0].as_py()
        return without_secrets(f"{self.images.path(position)}\n{mask}")


def scan(
    images: str, masks: str | None = None, *, exclude: Sequence[str] = (), limit: int | None = None
) -> Dataset:
    """Finds the images in a folder, file, zip, URL prefix or manifest, and their masks.

    Masks come from `masks`, or else from the data set itself. The subfolders in `exclude` and
    those that hold an `OUTPUT_MARKER` file are left out. `limit` keeps the first names.
    """
    if limit is not None and limit < 1:
        raise BadInput(f"The limit is {limit}: give 1 or more")
    location = Folder(images).url
    mask_location = None if masks is None else Folder(masks).url
    if is_manifest(location):
        listing, paths, mask_rows = read_manifest(location)
        found = _Found(listing, paths, listing, mask_rows, {})
        names, order = sorted_names(paths, from_manifest(paths, location), found.row_text)
    else:
        found, mask_location = _find(location, mask_location, exclude)
        has_masks = mask_location is not None or (found.masks != NONE).any()
        prefixes = from_image_folder if has_masks else from_given_folder
        names, order = sorted_names(found.images, prefixes(found.images))
    if mask_location is not None:
        _attach(found, names, order, mask_location, [location, *exclude])
    if limit is not None:  # a copy, since a slice would keep all the names in memory
        names, order = from_texts(each_value(names[:limit])), order[:limit]
    notes = dict.fromkeys(found.listing.notes + found.mask_listing.notes)
    table = _table(found, names, order)
    return Dataset(dataset_name(location), table, len(found.images), tuple(notes))


def _find(location: str, masks: str | None, exclude: Sequence[str]) -> tuple[_Found, str | None]:
    """The images and the data set's own masks, and the other masks that are still to match."""
    listing = mask_listing = list_location(location, exclude=exclude)
    if masks is not None and masks.startswith(listing.root):  # they are listed already
        start = masks.removeprefix(listing.root)
        given = listing.paths.within(lambda folder: folder.startswith((f"{start}/", f"{start}!/")))
        if given.any():
            mask_listing = listing.below(start + ("!/" if words.extension(start) == "zip" else "/"))
            listing = replace(listing, paths=listing.paths[~given])
    layout, shown = find_layout(listing), without_secrets(location)
    if not layout.images:
        raise BadInput(f"{shown} holds only masks or maps: give the folder of the images")
    if masks == location:
        if not layout.match:
            raise BadInput(f"No mask in {shown} matches an image: name masks as their images")
        masks = None
    if masks is None:
        listing.notes += layout.notes
    rows = rows_at(layout.masks, layout.match.unique())
    conflicts = layout.match.conflicts(layout.masks, "masks")
    return _Found(listing, layout.images, mask_listing, rows, conflicts), masks


def _attach(found: _Found, names: pa.Array, order: Rows, masks: str, exclude: list[str]) -> None:
    """Replaces the masks with those at the location that the user gave."""
    if found.mask_listing is found.listing:
        found.mask_listing = list_location(masks, exclude=exclude)
    listing = found.mask_listing
    offered, match = match_names(each_value(names), listing)
    if len(names) == len(offered) == 1 and listing.root + offered.path(0) == masks:
        match.chosen[:] = 0  # one file was named for one image
    if not match:
        raise BadInput(
            f"No mask in {without_secrets(masks)} matches an image: name masks as their images "
            f"(there is an image {names[0].as_py()} and a mask {without_secrets(offered.path(0))})"
        )
    found.masks = np.empty_like(order)
    found.masks[order] = rows_at(offered, match.unique())
    conflicts = match.conflicts(offered, "masks")
    found.conflicts = {int(order[position]): text for position, text in conflicts.items()}


def _table(found: _Found, names: pa.Array, order: Rows) -> pa.Table:
    """Uses up the listings, so that they and the table are never in memory whole together."""
    sides = {"image": found.listing, "mask": found.mask_listing}
    rows = {"image": found.images.rows, "mask": found.masks}
    problems = found.conflicts
    for side in ("mask", "image"):
        for position in where(np.isin(rows[side], list(sides[side].problems))):
            problems[int(position)] = sides[side].problems[rows[side][position]]
        rows[side] = rows[side][order]
    stamps = {side: take(sides[side].stamps, rows[side]) for side in sides}
    found.listing.stamps = found.mask_listing.stamps = None
    sizes = {side: take(sides[side].sizes, rows[side]) for side in sides}
    found.listing.sizes = found.mask_listing.sizes = None
    table = {"name": names}
    for side, listing in sides.items():
        table[side] = listing.urls(rows[side])
        table[f"{side}_stamp"], table[f"{side}_bytes"] = stamps[side], sizes[side]
    table["problem"] = sparse_text(problems, order)
    return pa.Table.from_arrays(list(table.values()), list(table))
