"""Files that symbolic links list twice. An image counts once, but two images may share a mask."""

import os
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from storage.datasets.listing import Listing, Paths
from storage.datasets.matching import Match, match_across
from storage.datasets.poll import Poll
from storage.datasets.rows import NONE, where
from storage.folder.archive import split_member
from storage.folder.locations import is_url


def match_once(
    choices: Iterable[Paths], listing: Listing, offered: Paths, poll: Poll
) -> tuple[Paths, Match]:
    """The files on offer, without aliases unless those pair more, and their best match.

    `choices` are the same wanted paths in several spellings, of which the first wins a tie.
    """
    once = offered[~in_aliased_folders(listing, offered)]
    offers = [once, offered] if poll.any(len(once) < len(offered)) else [offered]
    found = [(files, match_across(wanted, files, poll)) for wanted in choices for files in offers]
    return found[poll.ask(np.array([match.count_unique() for _, match in found]), np.argmax)]


def without_repeats(listing: Listing, images: Paths, masks: Paths, poll: Poll) -> Paths:
    """The images, less those that are others by another path and have no mask of their own."""
    is_repeat = in_aliased_folders(listing, images) | _link_to_others(listing, images, poll)
    if poll.any(masks) and poll.any(is_repeat.any()):
        masks = masks[~in_aliased_folders(listing, masks)]
        taken = match_across(images[~is_repeat], masks, poll).chosen
        is_repeat &= np.isin(match_across(images, masks, poll).chosen, np.append(taken, NONE))
    return images[~is_repeat]


def in_aliased_folders(listing: Listing, paths: Paths) -> NDArray[np.bool_]:
    """Of several ways to one folder, all but its real one, or else all but the first by name."""
    if is_url(listing.root):
        return np.zeros(len(paths), bool)
    root = _real(listing.root).rstrip("/")
    real = {folder: _real(listing.root + folder) for folder in paths.used_folders()}
    chosen: dict[str, str] = {}
    for folder in sorted(real, key=lambda at: (f"{root}/{at}" != f"{real[at]}/", at)):
        chosen.setdefault(real[folder], folder)
    return paths.within((real.keys() - set(chosen.values())).__contains__)


def _link_to_others(listing: Listing, paths: Paths, poll: Poll) -> NDArray[np.bool_]:
    """Links to one file elsewhere stay, since DVC and git-annex keep equal files only once."""
    is_link = np.isin(paths.rows, listing.links)
    if not (poll.any(is_link.any()) and poll.any(not is_link.all())):
        return np.zeros(len(paths), bool)
    real = {folder: _real(listing.root + folder) for folder in paths.used_folders()}
    files = {f"{real[folder]}/{file}" for folder, file in paths[~is_link]}
    targets = [_real(listing.root + path) for path in paths[is_link].texts()]
    listed = poll.union(files & poll.union(targets))
    is_link[where(is_link)] = [target in listed for target in targets]
    return is_link


def _real(path: str) -> str:
    file, member = split_member(path)
    return os.path.realpath(file) + ("" if member is None else f"!/{member}".removesuffix("/"))
