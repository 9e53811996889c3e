"""Which file belongs to which name: a mask to an image, or a map to a mask.

Paths are compared by 64-bit hashes in sorted arrays, which take a tenth of the memory of a dict.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from storage.datasets import words
from storage.datasets.listing import Paths
from storage.datasets.poll import Poll
from storage.datasets.rows import NONE, Rows, where

Form = Callable[[str], str]  # what is compared of a folder's or a file's name

_CHUNK = 8192
_AFFIX_SAMPLE = 200
_BOUNDARY = re.compile(r"^|$|(?<=[\W_])|(?=[\W_])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")


@dataclass
class Match:
    """For each wanted path the position of its file, and of a second one if two would fit."""

    chosen: Rows
    rival: Rows

    def __len__(self) -> int:
        return int(np.count_nonzero(self.chosen != NONE))

    def unique(self) -> Rows:
        return np.where(self.rival == NONE, self.chosen, np.int32(NONE))

    def count_unique(self) -> int:
        return len(self) - int(np.count_nonzero(self.rival != NONE))

    def adopt(self, other: "Match", selection: NDArray[np.bool_]) -> None:
        self.chosen[selection] = other.chosen[selection]
        self.rival[selection] = other.rival[selection]

    def conflicts(self, offered: Paths, what: str) -> dict[int, str]:
        def both(position: int) -> list[str]:
            return sorted(offered.path(found[position]) for found in (self.chosen, self.rival))

        return {
            int(position): f"Two {what} fit, {' and '.join(both(position))}: remove one"
            for position in where(self.rival != NONE)
        }


def match_beside(wanted: Paths, offered: Paths) -> Match:
    """Matches within each folder."""
    return _match(wanted, offered, str)


def match_across(wanted: Paths, offered: Paths, poll: Poll) -> Match:
    """Matches two trees in the way that pairs the most files, or the strictest of equal ways."""
    best = _nothing(len(wanted))
    for match in _attempts(wanted, offered, poll) if poll.any(wanted) and poll.any(offered) else ():
        counts = [(m.count_unique(), len(m)) for m in (match, best)]
        is_better, is_whole = poll.ask(np.array([*counts, (len(wanted), len(offered))]), _judge)
        best = match if is_better else best
        if is_whole:
            break
    return best


def _judge(counts: NDArray[np.int64]) -> tuple[bool, bool]:
    """Whether a match beats the best so far, and whether it leaves nothing to pair."""
    new, best, files = counts.tolist()
    return new > best, new[0] >= min(files)


def _attempts(wanted: Paths, offered: Paths, poll: Poll) -> Iterator[Match]:
    """Ever looser matches: by whole folders, then by none, then without shared affixes."""
    is_flat = [poll.ask(paths.used_folders()[:2], _are_one) for paths in (wanted, offered)]
    forms: list[Form] = [_unpacked, _without_roles, _without_role_folders]
    if all(is_flat):  # all forms would give the same
        forms = [_nowhere]
    found = False
    for form in forms:
        yield (match := _match(wanted, offered, form))
        found = found or bool(match)
    if sum(is_flat) == 1 and not poll.any(found):
        forms.append(_nowhere)
        yield _match(wanted, offered, _nowhere)
    if affixes := _common_affixes(wanted, offered, poll):
        poll.affixes += affixes

        def loose(file: str) -> str:
            return words.without_affix(affixes, words.bare_stem(file))

        for form in forms:
            yield _match(wanted, offered, form, loose)


def _are_one(folders: list[str]) -> bool:
    return len(set(folders)) == 1


def _match(wanted: Paths, offered: Paths, folder: Form, loose: Form = words.bare_stem) -> Match:
    """By equal stems, and then, among the files that are left, by looser names."""
    if set(map(folder, wanted.used_folders())).isdisjoint(map(folder, offered.used_folders())):
        return _nothing(len(wanted))
    spare = np.ones(len(offered), bool)
    match = _look_up(wanted, words.stem, offered, words.stem, folder, spare)
    if spare.any():
        # "a.jpg.png" names its image in full, so nothing competes with it.
        full = _look_up(wanted, str, offered, words.stem, folder, spare)
        settled = full.chosen != NONE
        match.adopt(full, settled)
        other = _look_up(wanted, words.bare_stem, offered, loose, folder, spare)
        second = ~settled & (match.rival == NONE)
        match.rival[second] = other.chosen[second]
        match.adopt(other, match.chosen == NONE)
    if folder is not _unpacked:
        _refuse_sharing(match, wanted.folder_of[wanted.rows], len(offered))
    return match


def _look_up(
    wanted: Paths, name: Form, offered: Paths, file: Form, folder: Form, spare: NDArray[np.bool_]
) -> Match:
    """Compares forms of the paths. Only `spare` files count, and those that fit cease to be so."""
    match, positions = _nothing(len(wanted)), where(spare)
    if not len(positions):
        return match
    keys = offered[positions].keys(folder, file)
    positions = positions[np.argsort(keys)]
    keys.sort()
    wanted_keys = wanted.keys(folder, name)
    for start in range(0, len(wanted), _CHUNK):
        chunk = wanted_keys[start : start + _CHUNK]
        first, stop = np.searchsorted(keys, chunk), np.searchsorted(keys, chunk, "right")
        found = where(first < stop)
        match.chosen[start + found] = positions[first[found]]
        spare[positions[first[found]]] = False
        for at in where(stop - first > 1):
            candidates = positions[first[at] : stop[at]]
            spare[candidates] = False
            match.chosen[start + at], match.rival[start + at] = _prefer(offered, candidates)
    return match


def _prefer(offered: Paths, candidates: Rows) -> tuple[int, int]:
    """DUTS-TE has JPEG copies among its masks, so one lossless file wins over JPEGs."""
    files = sorted(zip(offered[candidates].texts(), candidates.tolist(), strict=True))
    exact = [at for file, at in files if words.extension(file) not in words.JPEG_EXTENSIONS]
    best = exact or [at for _, at in files]
    return best[0], best[1] if len(best) > 1 else NONE


def _common_affixes(wanted: Paths, offered: Paths, poll: Poll) -> list[tuple[str, str]]:
    """The prefixes and suffixes around a wanted name that many of the files share."""
    shuffled = ((xxh3_64_intdigest(file.encode()), file) for file in offered.file_names())
    stems = [words.bare_stem(file) for _, file in poll.least(_AFFIX_SAMPLE, shuffled)]
    spans = {
        s: list(combinations([cut.start() for cut in _BOUNDARY.finditer(s)], 2)) for s in stems
    }
    inner = {stem[start:stop] for stem in spans for start, stop in spans[stem]}
    known = poll.union(inner.intersection(map(words.bare_stem, wanted.file_names())))
    votes: Counter[tuple[str, str]] = Counter()
    for stem in stems:
        hits = [(start, stop) for start, stop in spans[stem] if stem[start:stop] in known]
        longest = max((stop - start for start, stop in hits), default=0)
        votes.update((stem[:a], stem[b:]) for a, b in hits if b - a == longest)
    # Several are kept, so that two methods' maps in one folder are reported as a conflict.
    least = max(max(votes.values(), default=0) // 2, votes["", ""])
    return [affix for affix, count in votes.most_common() if count > least]


def _none(count: int) -> Rows:
    return np.full(count, NONE, np.int32)


def _nothing(count: int) -> Match:
    return Match(_none(count), _none(count))


def _refuse_sharing(match: Match, folder_of: Rows, count: int) -> None:
    """A file that fits names in two folders belongs to neither."""
    owner = _none(count + 1)
    owner[match.chosen] = folder_of
    shared = np.zeros(count + 1, bool)
    shared[match.chosen[owner[match.chosen] != folder_of]] = True
    refused = shared[match.chosen]
    match.chosen[refused] = match.rival[refused] = NONE


def _unpacked(folder: str) -> str:
    return words.folded("/".join(words.plain_parts(folder)))


def _without_roles(folder: str) -> str:
    return "/".join(filter(None, map(words.without_role, words.plain_parts(folder))))


def _without_role_folders(folder: str) -> str:
    parts = words.plain_parts(folder)
    return "/".join(p for p in parts if not words.names_masks(p) and not words.names_images(p))


def _nowhere(folder: str) -> str:
    return ""
