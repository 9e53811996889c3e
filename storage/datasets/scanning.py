"""From the path that a user gives to a table of images and their masks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from operator import eq
from typing import Any

import numpy as np
import pyarrow as pa

from storage.arrow import each_value
from storage.datasets import words
from storage.datasets.aliases import in_aliased_folders, match_once
from storage.datasets.findings import EXAMPLE, Findings
from storage.datasets.folders import Walk
from storage.datasets.layouts import find_layout
from storage.datasets.listing import Listing, Paths, paths_of, rows_at
from storage.datasets.manifest import ManifestWalk, is_manifest, read_manifest
from storage.datasets.matching import Match
from storage.datasets.naming import (
    dataset_name,
    from_deepest_folder,
    from_given_folder,
    from_image_folder,
    from_manifest,
    sorted_names,
)
from storage.datasets.poll import Poll
from storage.datasets.rows import NONE, Rows, sparse_text, where
from storage.errors import BadInput
from storage.folder import Folder
from storage.folder.redaction import without_secrets


class TooManyFiles(Exception):
    """A source is too large to scan in one piece. See `split`."""


@dataclass(frozen=True)
class Source:
    """Where a data set is. Without `images`, the masks are its rows.

    `maps` gives each method's folder of ready maps. The subfolders in `exclude` are left out.
    """

    images: str | None
    masks: str | None = None
    maps: Mapping[str, str] = field(default_factory=dict)
    exclude: Sequence[str] = ()

    @property
    def name(self) -> str:
        return dataset_name(Folder(self.images or self.masks or "").url)

    def walks(self) -> dict[str, Walk]:
        """What there is to list, by its role."""
        walks = {f"maps:{method}": Walk(folder) for method, folder in self.maps.items()}
        if self.images is None:
            return walks | {"mask": Walk(self.masks or "")}
        walk = ManifestWalk if is_manifest(Folder(self.images).url) else Walk
        walks["image"] = walk(self.images, self.exclude)
        if self.masks is not None and Folder(self.masks) != Folder(self.images):
            walks["mask"] = Walk(self.masks, [self.images, *self.exclude])
        return walks

    def scan(self, most_files: int | None = None) -> "Dataset":
        """Finds all files in this process. Raises `TooManyFiles` at a listing over `most_files`."""
        walks = self.walks()

        def read(role: str) -> tuple[Walk, list[Any]]:
            entries = list(islice(walks[role], None if most_files is None else most_files + 1))
            if most_files is not None and len(entries) > most_files:
                raise TooManyFiles
            return walks[role], entries

        return Scan(self, read, Poll()).dataset()


@dataclass(frozen=True)
class Dataset:
    """A row for each image, sorted by `name`, which is unique and relative, as in "cats/a.png".

    Each role R among "image", "mask" and "maps:<method>" has four columns:

    `R`          a URL for `read_file`, or null where there is no such file
    `R_stamp`    16 bytes that change whenever the file may have
    `R_bytes`    the file's size
    `R_problem`  why it cannot be used, or null. A fault in an image's mask is the image's problem
    """

    table: pa.Table
    findings: Findings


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


class Scan:
    """The steps from listings to a table, for a whole source or for one of its pieces.

    `read` gives a role's finished walk and entries. Only the first piece reports a walk's findings.
    """

    def __init__(
        self,
        source: Source,
        read: Callable[[str], tuple[Walk, list[Any]]],
        poll: Poll,
        *,
        is_first: bool = True,
    ) -> None:
        self._source, self._read, self._poll, self._is_first = source, read, poll, is_first
        self._findings = Findings()

    def dataset(self) -> Dataset:
        columns = self._masks() if self._source.images is None else self._images()
        for method in self._source.maps:
            columns |= self._maps(method, columns["name"])
        return Dataset(pa.Table.from_arrays(list(columns.values()), list(columns)), self._findings)

    def _listing(self, role: str) -> Listing:
        walk, files = self._read(role)
        if self._is_first and self._source.images is not None and role in ("image", "mask"):
            self._findings += walk.findings
        return walk.listing(files, self._poll)

    def _maps(self, method: str, names: pa.Array) -> dict[str, pa.Array]:
        listing = self._listing(role := f"maps:{method}")
        files, match = self._match_names(names, listing)
        if not self._poll.any(match):
            folder, name = (
                without_secrets(self._source.maps[method]),
                self._poll.first(each_value(names)),
            )
            raise BadInput(f"no map in {folder} is named like {name}: check the folder")
        if self._source.images is None:
            spare = files[~np.isin(np.arange(len(files)), [match.chosen, match.rival])]
            note = f"{method}: maps without a mask, such as {EXAMPLE}"
            self._findings.note(note, len(spare), map(repr, spare.texts()))
        missing = where(match.chosen == NONE).tolist()
        problems = dict.fromkeys(missing, f"{method} has no map of this name")
        problems |= match.conflicts(files, "files")
        return _columns(role, listing, rows_at(files, match.unique()), problems)

    def _masks(self) -> dict[str, pa.Array]:
        """Of a whole data set, only its masks. Of any other folder, every picture and .npy file."""
        layout = find_layout(listing := self._listing("mask"), self._poll)
        is_data_set = self._poll.any(layout.match)
        masks = layout.masks if is_data_set else listing.paths
        masks = masks[~in_aliased_folders(listing, masks)]
        starts = from_deepest_folder(masks, self._poll) if is_data_set else from_given_folder(masks)
        names, order = sorted_names(masks, starts)
        return {"name": names} | _columns("mask", listing, masks.rows[order], {})

    def _images(self) -> dict[str, pa.Array]:
        location, poll = Folder(self._source.images or "").url, self._poll
        masks = None if self._source.masks is None else Folder(self._source.masks).url
        if is_manifest(location):
            _, rows = self._read("image")
            listing, paths, mask_rows = read_manifest(location, rows, poll)
            self._findings.note("Repeated rows left out", len(rows) - len(paths))
            found = _Found(listing, paths, listing, mask_rows, {})
            names, order = sorted_names(paths, from_manifest(paths, location), found.row_text)
        else:
            found = self._find(location, masks)
            paths, has_masks = found.images, masks or poll.any((found.masks != NONE).any())
            starts = from_image_folder(paths, poll) if has_masks else from_given_folder(paths)
            names, order = sorted_names(paths, starts)
        if masks is not None and masks != location:
            self._attach(found, names, order, masks)
        problems = found.conflicts
        for side, at in ((found.mask_listing, found.masks), (found.listing, paths.rows)):
            for position in where(np.isin(at, list(side.problems))):
                problems[int(position)] = side.problems[at[position]]
        columns = {"name": names} | _columns("image", found.listing, paths.rows[order], {})
        columns["image_problem"] = sparse_text(problems, order)
        return columns | _columns("mask", found.mask_listing, found.masks[order], {})

    def _find(self, location: str, masks: str | None) -> _Found:
        """The images, and the data set's own masks."""
        listing = mask_listing = self._listing("image")
        if masks is not None and masks.startswith(listing.root):  # they are listed already
            start = masks.removeprefix(listing.root)
            given = listing.paths.within(lambda at: at.startswith((f"{start}/", f"{start}!/")))
            if self._poll.any(given.any()):
                is_zip = words.extension(start) == "zip"
                mask_listing = listing.below(start + ("!/" if is_zip else "/"))
                listing = replace(listing, paths=listing.paths[~given])
        layout, shown = find_layout(listing, self._poll), without_secrets(location)
        if not self._poll.any(layout.images):
            raise BadInput(f"{shown} holds only masks or maps: give the folder of the images")
        if masks == location and not self._poll.any(layout.match):
            raise BadInput(f"No mask in {shown} matches an image: name masks as their images")
        if masks in (None, location):
            self._findings += layout.findings
        rows = rows_at(layout.masks, layout.match.unique())
        conflicts = layout.match.conflicts(layout.masks, "masks")
        return _Found(listing, layout.images, mask_listing, rows, conflicts)

    def _attach(self, found: _Found, names: pa.Array, order: Rows, masks: str) -> None:
        """Replaces the masks with those at the location that the user gave."""
        if found.mask_listing is found.listing:
            found.mask_listing = self._listing("mask")
        listing = found.mask_listing
        offered, match = self._match_names(names, listing)
        is_one_image = self._poll.ask(len(names), partial(eq, 1))
        if is_one_image and len(offered) == 1 and listing.root + offered.path(0) == masks:
            match.chosen[:] = 0  # one file was named for one image
        if not self._poll.any(match):
            image, mask = self._poll.first(each_value(names)), self._poll.first(offered.texts(), "")
            raise BadInput(
                f"No mask in {without_secrets(masks)} matches an image: name masks as their images "
                f"(there is an image {image} and a mask {without_secrets(mask)})"
            )
        found.masks = np.empty_like(order)
        found.masks[order] = rows_at(offered, match.unique())
        conflicts = match.conflicts(offered, "masks")
        found.conflicts = {int(order[position]): text for position, text in conflicts.items()}

    def _match_names(self, names: pa.Array, listing: Listing) -> tuple[Paths, Match]:
        """The files need not repeat the folders that all the names begin with, such as a bucket."""
        choices = [whole := paths_of(each_value(names))]
        shorter = from_deepest_folder(whole, self._poll)
        folders = ["".join(f"{part}/" for part in shorter[folder]) for folder in whole.folders]
        if self._poll.any(folders != whole.folders):
            choices.append(replace(whole, folders=folders))
        return match_once(choices, listing, listing.paths, self._poll)


def _columns(
    role: str, listing: Listing, rows: Rows, problems: dict[int, str]
) -> dict[str, pa.Array]:
    columns = [*listing.describe(rows), sparse_text(problems, np.arange(len(rows), dtype=np.int32))]
    return dict(
        zip((role + end for end in ("", "_stamp", "_bytes", "_problem")), columns, strict=True)
    )
