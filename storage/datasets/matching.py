"""Which file belongs to which name: a mask to an image, or a map to a mask.

Paths are compared by 64-bit hashes in sorted arrays, which take a tenth of the memory of a dict.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from itertools import combinations, compress

import numpy as np

from storage.datasets import words
from storage.datasets.columns import NONE, Keys, Rows, contains, where
from storage.datasets.listing import Paths

Form = Callable[[str], str]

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

    def conflicts(self, offered: Paths, what: str) -> dict[int, str]:
        def both(position: int) -> list[str]:
            return sorted(offered.path(found[position]) for found in (self.chosen, self.rival))

        return {
            int(position): f"Two {what} fit, {' and '.join(both(position))}: remove one"
            for position in where(self.rival != NONE)
        }


def match_beside(wanted: Paths, offered: Paths) -> Match:
    """Matches within each folder."""
    return _Matcher(wanted, offered).match(str)


def match_across(wanted: Paths, offered: Paths) -> Match:
    """Matches two trees in the way that pairs the most files, or the strictest of equal ways."""
    matcher, best = _Matcher(wanted, offered), _nothing(len(wanted))
    for match in matcher.attempts():
        best = max(best, match, key=lambda m: (np.count_nonzero(m.unique() != NONE), len(m)))
        if np.count_nonzero(best.unique() != NONE) >= min(len(wanted), len(offered)):
            break
    return best


class _Matcher:
    def __init__(self, wanted: Paths, offered: Paths) -> None:
        self.wanted, self.offered = wanted, offered
        self.wanted_keys = cache(partial(_file_keys, wanted))
        self.offered_keys = cache(partial(_file_keys, offered))

    def attempts(self) -> Iterator[Match]:
        forms: list[Form] = [_unpacked, _without_roles, _without_role_folders]
        found = False
        for form in forms:
            yield (match := self.match(form))
            found = found or bool(match)
        if not found and 1 in (len(self.wanted.used_folders()), len(self.offered.used_folders())):
            forms.append(_nowhere)
            yield self.match(_nowhere)
        if affixes := self._common_affixes():
            stripped = partial(_without_affix, affixes)
            for form in forms:
                yield self.match(form, stripped)

    def match(self, folder_form: Form, loose_stem: Form = words.bare_stem) -> Match:
        wanted_folders = self.wanted.by_folder(lambda folder: hash(folder_form(folder) + "/"))
        offered_folders = self.offered.by_folder(lambda folder: hash(folder_form(folder) + "/"))
        stems = self.offered_keys(words.stem) ^ offered_folders
        wanted_stems = self.wanted_keys(words.stem) ^ wanted_folders
        match = self._look_up(wanted_stems, stems, np.arange(len(stems), dtype=np.int32))
        spare = _spare(match, len(stems))
        if len(spare := spare[~contains(np.sort(wanted_stems), stems[spare])]):
            # "a.jpg.png" names its image in full, so nothing competes with it.
            full = self._look_up(self.wanted_keys(str) ^ wanted_folders, stems[spare], spare)
            settled = full.chosen != NONE
            match.chosen[settled], match.rival[settled] = full.chosen[settled], full.rival[settled]
            spare = np.setdiff1d(spare, full.chosen)
        else:
            settled = match.chosen != NONE
        if len(spare):
            keys = _file_keys(self.offered[spare], loose_stem) ^ offered_folders[spare]
            loose = self._look_up(self.wanted_keys(words.bare_stem) ^ wanted_folders, keys, spare)
            new, second = match.chosen == NONE, ~settled & (match.rival == NONE)
            match.rival[second] = loose.chosen[second]
            match.chosen[new], match.rival[new] = loose.chosen[new], loose.rival[new]
        if folder_form is not _unpacked:
            _refuse_sharing(match, self.wanted.folder_of[self.wanted.rows], len(stems))
        return match

    def _look_up(self, wanted: Keys, keys: Keys, positions: Rows) -> Match:
        if not len(keys):
            return _nothing(len(wanted))
        order = np.argsort(keys)
        keys, positions = keys[order], positions[order]
        first = np.searchsorted(keys, wanted)
        found = keys.take(first, mode="clip") == wanted
        match = Match(np.where(found, positions.take(first, mode="clip"), NONE), _none(len(wanted)))
        twice = where(
            found & (keys.take(first + 1, mode="clip") == wanted) & (first + 1 < len(keys))
        )
        for position in twice:
            start, stop = first[position], np.searchsorted(keys, wanted[position], "right")
            match.chosen[position], match.rival[position] = self._prefer(positions[start:stop][:4])
        return match

    def _prefer(self, candidates: Rows) -> tuple[int, int]:
        """DUTS-TE has JPEG copies among its masks, so one lossless file wins over JPEGs."""
        files = zip(candidates, self.offered[candidates].file_names(), strict=True)
        exact = [c for c, file in files if words.extension(file) not in words.JPEG_EXTENSIONS]
        first, second, *_ = [*(exact or candidates.tolist()), NONE]
        return first, second

    def _common_affixes(self) -> list[tuple[str, str]]:
        """The prefixes and suffixes around a wanted name that many of the files share."""
        known = np.sort(self.wanted_keys(words.bare_stem))
        sample = self.offered[:: max(1, len(self.offered) // _AFFIX_SAMPLE)]
        stems = [words.bare_stem(file) for file in sample.file_names()]
        votes: Counter[tuple[str, str]] = Counter()
        for stem in stems:
            spans = list(combinations([cut.start() for cut in _BOUNDARY.finditer(stem)], 2))
            keys = np.array([hash(stem[start:stop]) for start, stop in spans], np.int64)
            hits = list(compress(spans, contains(known, keys)))
            longest = max((stop - start for start, stop in hits), default=0)
            votes.update((stem[:a], stem[b:]) for a, b in hits if b - a == longest)
        # Several are kept, so that two methods' maps in one folder are reported as a conflict.
        least = max(max(votes.values(), default=0) // 2, votes["", ""])
        return [affix for affix, count in votes.most_common() if count > least]


def _file_keys(paths: Paths, form: Form) -> Keys:
    return np.fromiter(map(hash, map(form, paths.file_names())), np.int64, len(paths))


def _none(count: int) -> Rows:
    return np.full(count, NONE, np.int32)


def _nothing(count: int) -> Match:
    return Match(_none(count), _none(count))


def _spare(match: Match, count: int) -> Rows:
    spare = np.ones(count + 1, bool)
    spare[match.chosen] = spare[match.rival] = False
    return where(spare[:-1])


def _refuse_sharing(match: Match, folder_of: Rows, count: int) -> None:
    """A file that fits names in two folders belongs to neither."""
    owner = _none(count + 1)
    owner[match.chosen] = folder_of
    shared = np.zeros(count + 1, bool)
    shared[match.chosen[owner[match.chosen] != folder_of]] = True
    refused = shared[match.chosen]
    match.chosen[refused] = match.rival[refused] = NONE


def _without_affix(affixes: list[tuple[str, str]], file: str) -> str:
    stem = words.bare_stem(file)
    for prefix, suffix in affixes:
        if stem.startswith(prefix) and stem.endswith(suffix):
            return stem.removeprefix(prefix).removesuffix(suffix)
    return stem


def _unpacked(folder: str) -> str:
    return words.folded("/".join(words.plain_parts(folder)))


def _without_roles(folder: str) -> str:
    return "/".join(filter(None, map(words.without_role, words.plain_parts(folder))))


def _without_role_folders(folder: str) -> str:
    parts = words.plain_parts(folder)
    return "/".join(p for p in parts if not words.names_masks(p) and not words.names_images(p))


def _nowhere(folder: str) -> str:
    return ""
