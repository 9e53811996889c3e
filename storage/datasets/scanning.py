"""From listings to a table of images and their masks."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from operator import eq
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_digest

from storage.arrow import from_numpy, from_texts
from storage.datasets import ids, naming, words
from storage.datasets.findings import EXAMPLE, Findings
from storage.datasets.folders import File, Files, Walk, without_aliases
from storage.datasets.layouts import find_layout
from storage.datasets.manifest import ManifestWalk, folder_of, read_manifest
from storage.datasets.matching import Match, match_once
from storage.datasets.poll import Poll
from storage.datasets.shards import ShardWalk
from storage.errors import BadInput
from storage.folder import Folder
from storage.folder.locations import split_name
from storage.folder.redaction import without_secrets
from storage.parts import SHARD_PREFIX


@dataclass(frozen=True)
class Dataset:
    """A row for each image, sorted by `name`, which is unique and relative, as in "cats/a.png".

    Each role R among "image", "mask" and "maps:<method>" has four columns:

    `R`          a URL for `read_file`, or null where there is no such file
    `R_stamp`    16 bytes that change whenever the file may have
    `R_bytes`    the file's size
    `R_problem`  why it cannot be used, or null. A fault in an image's mask is the image's problem

    The last column is the `id` from a catalogue or a shard, or null.
    """

    table: pa.Table
    findings: Findings
    is_cut_short: bool = False  # whether the source has further images, which are not counted


class _Column(NamedTuple):
    """The files that fit each row in one role. Their URLs begin with `root`."""

    root: str
    match: Match

    def conflicts(self, what: str) -> list[str]:
        both = (sorted(file.path for file in fit) if len(fit) > 1 else () for fit in self.match)
        advice = "give a folder that holds only the one to use"
        return [f"Two {what} fit, {' and '.join(two)}: {advice}" if two else "" for two in both]


class _Images(NamedTuple):
    names: list[str]
    images: _Column
    masks: _Column
    ids: Sequence[str] = ()


@dataclass
class Scan:
    """The steps from listings to a table, for a whole source or for one of its pieces.

    `read` gives the entries of a role's walk. Only the first piece reports a walk's own findings.
    """

    walks: Mapping[str, Walk]
    given_masks: str | None
    read: Callable[[str], list[Any]]
    poll: Poll
    is_first: bool = True
    may_lack_maps: bool = False
    findings: Findings = field(default_factory=Findings)

    def dataset(self) -> Dataset:
        walk = self.walks.get("image")
        names, columns, own_ids = self._images() if walk else (*self._masks(), ())
        for role in self.walks:
            if role.startswith("maps:"):
                columns |= self._maps(role, names)
        columns["id"] = from_texts(each or None for each in own_ids or [""] * len(names))
        if isinstance(walk, ManifestWalk | ShardWalk) and walk.columns.id:
            names = [_named_by(*pair, walk) for pair in zip(own_ids, names, strict=True)]
        table = pa.table({"name": from_texts(names), **columns})
        return Dataset(table.sort_by("name"), self.findings, bool(walk and walk.is_cut_short))

    def _list(self, role: str) -> tuple[str, Files]:
        walk, files = self.walks[role], self.read(role)
        if self.is_first and "image" in self.walks and role in ("image", "mask"):
            self.findings += walk.findings
        return walk.root, walk.kept(files, self.poll)

    def _masks(self) -> tuple[list[str], dict[str, pa.Array]]:
        """Of a whole data set, only its masks. Of any other folder, every picture and .npy file."""
        root, files = self._list("mask")
        layout = find_layout(root, files, self.poll)
        if self.poll.any(any(layout.match)):
            files = without_aliases(root, layout.masks)
            starts = naming.from_deepest_folder(files, self.poll)
        else:
            files = without_aliases(root, files)
            starts = naming.from_given_folder(files)
        return naming.names_of(files, starts), _arrays("mask", _Column(root, list(zip(files))))

    def _images(self) -> tuple[list[str], dict[str, pa.Array], Sequence[str]]:
        walk = self.walks["image"]
        given = None if self.given_masks is None else Folder(self.given_masks).url
        if isinstance(walk, ManifestWalk | ShardWalk):
            found, id_column = self._in_rows(walk, given), walk.columns.id
        else:
            found, id_column = self._in_folder(walk.url, given), None
        names, images, masks, own_ids = found
        conflicts = masks.conflicts("masks")
        problems = [
            image.problem or conflict or "".join(mask.problem for mask in fit)
            for (image,), fit, conflict in zip(images.match, masks.match, conflicts, strict=True)
        ]
        if id_column:
            for row, own_id in enumerate(own_ids):
                if not (own_id or problems[row]):
                    problems[row] = f"It has no id in {id_column}: give it one"
        return names, _arrays("image", images, problems) | _arrays("mask", masks), own_ids

    def _in_rows(self, walk: ManifestWalk | ShardWalk, given: str | None) -> _Images:
        """A `given` folder of masks takes the place of the rows' own."""
        found = self._in_shards(walk) if isinstance(walk, ShardWalk) else self._in_manifest(walk)
        if given and given != walk.url:
            found = found._replace(masks=self._given_masks(found.names, given, *self._list("mask")))
        if walk.columns.id and not self.poll.any(any(found.ids)):
            shown = without_secrets(walk.url)
            raise BadInput(f"No image in {shown} has an id in {walk.columns.id!r}")
        return found

    def _in_manifest(self, walk: ManifestWalk) -> _Images:
        rows, listed = self.read("image"), self.read("bucket") if "bucket" in self.walks else None
        found = read_manifest(walk, rows, listed, self.poll)
        self.findings.note("Repeated rows left out", len(rows) - len(found))

        def row_text(position: int) -> str:
            image, mask, _ = found[position]
            return without_secrets(f"{image.path}\n{mask and mask.path}")

        images = [image for image, _, _ in found]
        prefixes = naming.from_manifest(images, folder_of(walk.url))
        names = naming.names_of(images, prefixes, row_text)
        return _paired(names, [pair[:2] for pair in found], [row.id for _, _, row in found])

    def _in_shards(self, walk: ShardWalk) -> _Images:
        rows = self.read("image")
        if self.is_first:
            self.findings += walk.findings
        if not self.poll.any(any(not row.problem for row in rows)):
            reason = self.poll.first((f"{row.name}: {row.problem}." for row in rows), "")
            error = f"No pictures in {without_secrets(walk.url)}."
            raise BadInput(" ".join(filter(None, [error, reason, *walk.findings.notes()])))
        names = naming.told_apart([row.name for row in rows], lambda at: str(rows[at].number))
        return _paired(names, [row.files() for row in rows], [row.id for row in rows])

    def _in_folder(self, url: str, given: str | None) -> _Images:
        (root, files), poll, listed_masks = self._list("image"), self.poll, None
        if given is not None and given.startswith(root):  # the masks are listed already
            start = given.removeprefix(root)
            starts = f"{start}/", f"{start}!/"
            if poll.any(inside := [file for file in files if file.folder.startswith(starts)]):
                start += "!/" if words.extension(start) == "zip" else "/"
                below = [
                    f._replace(folder=f.folder[len(start) :])
                    for f in inside
                    if f.folder.startswith(start)
                ]
                listed_masks = root + start, below
                files = [file for file in files if not file.folder.startswith(starts)]
        images, _, match, findings = find_layout(root, files, poll)
        shown, has_masks = without_secrets(url), poll.any(any(len(fit) == 1 for fit in match))
        if not poll.any(images):
            raise BadInput(f"{shown} holds only masks or maps: give the folder of the images")
        if given == url and not poll.any(any(match)):
            raise BadInput(f"No mask in {shown} matches an image: name masks as their images")
        if has_masks or given not in (None, url):
            names = naming.names_of(images, naming.from_image_folder(images, poll))
        else:
            names = naming.names_of(images, naming.from_given_folder(images))
        if not given or given == url:
            self.findings += findings
            masks = _Column(root, match)
        else:
            masks = self._given_masks(names, given, *(listed_masks or self._list("mask")))
        return _Images(names, _Column(root, list(zip(images))), masks)

    def _given_masks(self, names: list[str], url: str, root: str, files: Files) -> _Column:
        files, match = self._match_names(names, root, files)
        is_one_image = self.poll.ask(len(names), partial(eq, 1))
        if is_one_image and [root + file.path for file in files] == [url]:
            match = [(files[0],)] * len(names)  # one file was named for one image
        if not self.poll.any(any(match)):
            image, mask = self.poll.first(names), self.poll.first((f.path for f in files), "")
            raise BadInput(
                f"No mask in {without_secrets(url)} matches an image: name masks as their images "
                f"(there is an image {image} and a mask {without_secrets(mask)})"
            )
        return _Column(root, match)

    def _maps(self, role: str, names: list[str]) -> dict[str, pa.Array]:
        method, walk, listed = role.removeprefix("maps:"), self.walks[role], self.read(role)
        root, files = walk.root, []
        if not self.may_lack_maps or self.poll.any(listed):
            files = walk.kept(listed, self.poll)
        files, match = self._match_names(names, root, files)
        if not self.poll.any(any(match)):
            folder, name = without_secrets(walk.url), self.poll.first(names)
            if not self.may_lack_maps:
                raise BadInput(f"no map in {folder} is named like {name}: check the folder")
            note = (
                f"Images that {method} is not scored on, as no map in {folder} is named like them"
            )
            self.findings.note(note, len(names))
            return _arrays(role, _Column(root, match))
        if "image" not in self.walks:
            spare = set(files).difference(*match)
            note = f"{method}: maps without a mask, such as {EXAMPLE}"
            self.findings.note(note, len(spare), (repr(file.path) for file in spare))
        maps, missing = _Column(root, match), f"{method} has no map of this name"
        conflicts = zip(match, maps.conflicts("files"), strict=True)
        return _arrays(role, maps, [conflict if fit else missing for fit, conflict in conflicts])

    def _match_names(self, names: list[str], root: str, files: Files) -> tuple[Files, Match]:
        """The files need not repeat the folders that all the names begin with, such as a bucket."""
        spellings = [whole := [File(*split_name(name)) for name in names]]
        shorter = naming.as_folders(naming.from_deepest_folder(whole, self.poll))
        if self.poll.any(any(folder != short for folder, short in shorter.items())):
            spellings.append([File(shorter[file.folder], file.name) for file in whole])
        return match_once(spellings, root, files, self.poll)


def _paired(
    names: list[str], pairs: Sequence[tuple[File, File | None]], own_ids: list[str]
) -> _Images:
    images, masks = [(image,) for image, _ in pairs], [(m,) if m else () for _, m in pairs]
    return _Images(names, _Column("", list(images)), _Column("", list(masks)), own_ids)


def _named_by(own_id: str, name: str, walk: Walk) -> str:
    """A sample stays in its shard's folder, which decides its partition."""
    if not own_id:
        return f"{name}~no id"  # which no id can take
    folder = SHARD_PREFIX.match(name) if isinstance(walk, ShardWalk) else None
    return (folder[0] if folder else "") + ids.name_for(own_id, name)


def _arrays(role: str, column: _Column, problems: Sequence[str] = ()) -> dict[str, pa.Array]:
    """The four columns that `Dataset` describes."""
    files = [fit[0] if len(fit) == 1 else None for fit in column.match]
    present = np.array([file is not None for file in files], bool)
    stamps = b"".join(_stamp(column.root, file) for file in files)
    return {
        role: from_texts(file and column.root + file.path for file in files),
        f"{role}_stamp": from_numpy(np.frombuffer(stamps, "V16"), present),
        f"{role}_bytes": from_numpy(np.array([f.size if f else 0 for f in files], int), present),
        f"{role}_problem": from_texts(text or None for text in problems or [""] * len(files)),
    }


def _stamp(root: str, file: File | None) -> bytes:
    """It does not change with a link's signature. Without a version, only reading can tell."""
    if file and file.version:
        url = without_secrets(root + file.path)
        return xxh3_128_digest(f"{url}\0{file.size}\0{file.version}".encode())
    return os.urandom(16) if file and not file.problem else bytes(16)
