"""Telling a data set's masks from its images.

Names decide where they can. A few files are opened only where a folder of plain photographs could
have the same names: "a.png" beside "a.jpg", "face_mask.jpg", or a folder "Mustang GT".
"""

from dataclasses import dataclass, replace
from functools import partial
from operator import lt

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from storage.arrow import sort_order, take
from storage.datasets import words
from storage.datasets.aliases import match_once, without_repeats
from storage.datasets.findings import EXAMPLE, Findings
from storage.datasets.listing import Listing, Paths
from storage.datasets.matching import Match, match_across, match_beside
from storage.datasets.poll import Poll
from storage.datasets.rows import NONE, Rows, where
from storage.errors import BadInput
from storage.folder.inputs import read_input, read_start
from storage.overlap import overlapped
from storage.signature import HEAD_BYTES, is_signed, may_be_signed

Flags = NDArray[np.bool_]

_JPEG = f"(?i)\\.(?:{'|'.join(words.JPEG_EXTENSIONS)})$"
_LOOKS = 3


@dataclass
class Layout:
    images: Paths
    masks: Paths
    match: Match
    findings: Findings


def find_layout(listing: Listing, poll: Poll) -> Layout:
    is_ours = _written_by_us(listing)
    ours, paths = listing.paths[is_ours], listing.paths[~is_ours]
    is_mask = _in_mask_folders(replace(listing, paths=paths), poll)
    is_mask[~is_mask] = _beside_images(listing, paths[~is_mask], poll)
    masks, images = paths[is_mask], paths[~is_mask]
    images = images[~_named(images, r"(?i)\.npy$")]
    findings = Findings()
    if poll.any(images):
        findings.note(f"Pictures left out that saliency wrote ({EXAMPLE})", len(ours), ours.texts())
    else:  # earlier results may be a run's images, but never its ground truth
        images = ours
    extra = _beside_image_folders(images, masks, poll)
    note = f"Pictures left out beside the image folder ({EXAMPLE})"
    findings.note(note, extra.sum(), images[extra].texts())
    once = without_repeats(listing, images := images[~extra], masks, poll)
    findings.note("Images left out that are links to others", len(images) - len(once))
    masks, match = match_once([once], listing, masks, poll)
    findings.note("Masks that belong to no image", len(masks) - len(match))
    return Layout(once, masks, match, findings)


def _beside_image_folders(images: Paths, masks: Paths, poll: Poll) -> Flags:
    """Where a folder holds one folder of images and one of masks, all else is previews or maps."""
    of_masks = {_split_at_masks(folder)[0] for folder in masks.used_folders() if _mask_name(folder)}
    of_images = [_image_homes(folder) for folder in images.used_folders()]
    if not (poll.any(of_masks) and poll.any(any(of_images)) and poll.any(not all(of_images))):
        return np.zeros(len(images), bool)
    homes = poll.union(of_masks) & poll.union({home for homes in of_images for home in homes})
    return images.within(lambda folder: _is_extra(folder, homes))


def _written_by_us(listing: Listing) -> Flags:
    paths = listing.paths
    is_ours = may_be_signed(np.from_dlpack(listing.sizes)[paths.rows])
    urls = (listing.root + folder + file for folder, file in paths[is_ours])
    is_ours[where(is_ours)] = list(overlapped(listing.root, _is_signed, urls))
    return is_ours


def _is_signed(url: str) -> bool:
    try:
        return is_signed(read_start(url, HEAD_BYTES))
    except (BadInput, FileNotFoundError):
        return False


def _in_mask_folders(listing: Listing, poll: Poll) -> Flags:
    """A folder's name is believed, unless its files are JPEGs or belong to no image."""
    paths = listing.paths
    names = {folder: _mask_name(folder) for folder in paths.folders}
    is_mask = paths.within(lambda folder: bool(names[folder]))
    others = paths[~is_mask]
    for name in sorted(poll.union({names[folder] for folder in paths.used_folders()} - {""})):
        in_group = paths.within({folder for folder in names if names[folder] == name}.__contains__)
        group = paths[in_group]
        sample = group[:: max(1, len(group) // 100)]
        is_jpeg = poll.ask(2 * int(_named(group, _JPEG).sum()) - len(group), partial(lt, 0))
        if is_jpeg or not poll.any(match_across(others, sample, Poll())):
            is_mask[in_group] = poll.any(_look_like_masks(listing, group).any())
    return is_mask


def _beside_images(listing: Listing, paths: Paths, poll: Poll) -> Flags:
    """Which are masks among their images, as "a_mask.png" or as "a.png" beside "a.jpg"."""
    has_affix, is_jpeg = _named(paths, words.MASK_AFFIX), _named(paths, _JPEG)
    is_mask = np.zeros(len(paths), bool)
    for is_image, is_candidate in ((~has_affix, has_affix), (is_jpeg & ~has_affix, ~is_jpeg)):
        candidates = where(is_candidate & ~is_mask)
        if not (poll.any(len(candidates)) and poll.any(is_image.any())):
            continue
        match = match_beside(paths[is_image], paths[candidates])
        found = np.union1d(match.chosen, match.rival)
        paired = candidates[found[found != NONE]]
        is_mask[paired] = _look_like_masks(listing, paths[paired])
        # Where masks lie among images, so may some whose image is gone.
        if poll.any(len(single := np.setdiff1d(candidates, paired))):
            folders = poll.union(paths[is_mask].used_folders())
            single = single[paths[single].within(folders.__contains__)]
            is_mask[single] = _look_like_masks(listing, paths[single])
    return is_mask


def _look_like_masks(listing: Listing, paths: Paths) -> Flags:
    """Opens a few files, and more only where those disagree."""
    if not paths:
        return np.zeros(0, bool)
    order = sort_order(take(paths.files, paths.rows))
    order = order[np.argsort(paths.folder_of[paths.rows[order]], kind="stable")]
    verdicts = np.empty(len(paths), bool)
    pending: list[Rows] = [order]
    while pending:
        part = pending.pop()
        sample = np.unique(part[np.linspace(0, len(part) - 1, _LOOKS).astype(int)])
        seen = {_looks_like_mask(listing.root + paths.path(at)) for at in sample} - {None}
        if len(seen) > 1:
            pending += np.array_split(part, 2)
        else:  # a file that cannot be read is what its name says
            verdicts[part] = seen != {False}
    return verdicts


def _looks_like_mask(url: str) -> bool | None:
    from storage.decoding.masks import looks_like_mask  # most scans need no decoder

    try:
        data = read_input(url)
        return not is_signed(data) and looks_like_mask(data)
    except (BadInput, FileNotFoundError):
        return None


def _named(paths: Paths, pattern: str) -> Flags:
    """Whether each file's name matches a regular expression."""
    found = pc.match_substring_regex(paths.files, pattern).cast(pa.uint8())
    return np.from_dlpack(found).view(bool)[paths.rows]


def _split_at_masks(folder: str) -> tuple[tuple[str, ...], str]:
    """The folders above the first that is named for masks, and its name, or else ""."""
    parts = words.plain_parts(folder)
    for depth, part in enumerate(parts):
        # "Mustang GT/images" holds images, whatever the data set is called.
        if words.names_masks(part) and not any(map(words.names_images, parts[depth:])):
            return tuple(parts[:depth]), part
    return tuple(parts), ""


def _mask_name(folder: str) -> str:
    return _split_at_masks(folder)[1]


def _image_homes(folder: str) -> list[tuple[str, ...]]:
    parts = words.plain_parts(folder)
    return [tuple(parts[:depth]) for depth, part in enumerate(parts) if words.names_images(part)]


def _is_extra(folder: str, homes: frozenset[tuple[str, ...]]) -> bool:
    parts = tuple(words.plain_parts(folder))
    at_home = any(parts[:depth] in homes for depth in range(len(parts) + 1))
    return at_home and not _image_homes(folder)
