"""Which file belongs to which name: a mask to an image, or a map to a mask."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import combinations

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_64_intdigest

from storage.datasets import words
from storage.datasets.folders import File, Files, folders_of, without_aliases
from storage.datasets.poll import Poll

Match = list[tuple[File, ...]]  # for each wanted file: none, the one that fits, or two that do
Form = Callable[[str], str]  # what is compared of a folder's or a file's name

_AFFIX_SAMPLE = 200
_BOUNDARY = re.compile(r"^|$|(?<=[\W_])|(?=[\W_])|(?<=\d)(?=\D)|(?<=\D)(?=\d)")


def match_beside(wanted: Files, offered: Files) -> Match:
    """Matches within each folder."""
    return _match(wanted, offered, str)


def match_once(
    spellings: Iterable[Files], root: str, offered: Files, poll: Poll
) -> tuple[Files, Match]:
    """The files on offer, without aliases unless those pair more, and their best match.

    `spellings` are the same wanted files under several paths, of which the first wins a tie.
    """
    once = without_aliases(root, offered)
    offers = [once, offered] if poll.any(len(once) < len(offered)) else [offered]
    found = [(files, match_across(wanted, files, poll)) for wanted in spellings for files in offers]
    return found[poll.ask(np.array([_counts(match)[0] for _, match in found]), np.argmax)]


def match_across(wanted: Files, offered: Files, poll: Poll) -> Match:
    """Matches two trees in the way that pairs the most files, or the strictest of equal ways."""
    best: Match = [()] * len(wanted)
    for match in _attempts(wanted, offered, poll) if poll.any(wanted) and poll.any(offered) else ():
        counts = np.array([_counts(match), _counts(best), (len(wanted), len(offered))])
        is_better, is_whole = poll.ask(counts, _judge)
        best = match if is_better else best
        if is_whole:
            break
    return best


def _counts(match: Match) -> tuple[int, int]:
    """How many of the wanted have exactly one file, and how many have any."""
    lengths = Counter(map(len, match))
    return lengths[1], len(match) - lengths[0]


def _judge(counts: NDArray[np.int64]) -> tuple[bool, bool]:
    """Whether a match beats the best so far, and whether it leaves nothing to pair."""
    new, best, files = counts.tolist()
    return new > best, new[0] >= min(files)


def _attempts(wanted: Files, offered: Files, poll: Poll) -> Iterator[Match]:
    """Ever looser matches: by whole folders, then by none, then without shared affixes."""
    is_flat = [poll.ask(list(folders_of(files))[:2], _are_equal) for files in (wanted, offered)]
    forms: list[Form] = [_unpacked, _without_roles, _without_role_folders]
    if all(is_flat):  # all forms would give the same
        forms = [_nowhere]
    found = False
    for form in forms:
        yield (match := _match(wanted, offered, form))
        found = found or any(match)
    if sum(is_flat) == 1 and not poll.any(found):
        forms.append(_nowhere)
        yield _match(wanted, offered, _nowhere)
    if affixes := _common_affixes(wanted, offered, poll):
        poll.affixes += affixes

        def loose(name: str) -> str:
            return words.without_affix(affixes, words.bare_stem(name))

        for form in forms:
            yield _match(wanted, offered, form, loose)


def _are_equal(folders: list[str]) -> bool:
    return len(set(folders)) == 1


def _match(wanted: Files, offered: Files, form: Form, loose: Form = words.bare_stem) -> Match:
    """By equal stems, and then, among the files that are left, by looser names."""
    folder, spare = cache(form), offered
    if set(map(folder, folders_of(wanted))).isdisjoint(map(folder, folders_of(offered))):
        return [()] * len(wanted)

    def look_up(wanted_form: Form, offered_form: Form) -> Match:
        nonlocal spare
        index = defaultdict(list)
        for file in spare:
            index[folder(file.folder), offered_form(file.name)].append(file)
        keys = [(folder(file.folder), wanted_form(file.name)) for file in wanted]
        found = {key: _preferred(index.pop(key)) for key in keys if key in index}
        spare = [file for files in index.values() for file in files]
        return [found.get(key, ()) for key in keys]

    match = look_up(words.stem, words.stem)
    if spare:
        # "a.jpg.png" names its image in full, so nothing competes with it.
        looser = zip(match, look_up(str, words.stem), look_up(words.bare_stem, loose), strict=True)
        match = [in_full or (by_stem + other)[:2] for by_stem, in_full, other in looser]
    return match if form is _unpacked else _unshared(wanted, match)


def _preferred(files: Files) -> tuple[File, ...]:
    """DUTS-TE has JPEG copies among its masks, so one lossless file wins over JPEGs."""
    if len(files) > 1:
        files = sorted([file for file in files if not words.is_jpeg(file.name)] or files)
    return tuple(files[:2])


def _unshared(wanted: Files, match: Match) -> Match:
    """A file that fits names in two folders belongs to neither."""
    claims = {(fit[0], file.folder) for file, fit in zip(wanted, match, strict=True) if fit}
    owners = Counter(file for file, _ in claims)
    return [files if files and owners[files[0]] == 1 else () for files in match]


def _common_affixes(wanted: Files, offered: Files, poll: Poll) -> list[tuple[str, str]]:
    """The prefixes and suffixes around a wanted name that many of the files share."""
    shuffled = ((xxh3_64_intdigest(file.name.encode()), file.name) for file in offered)
    stems = [words.bare_stem(name) for _, name in poll.least(_AFFIX_SAMPLE, shuffled)]
    inner = {stem[start:stop] for stem in stems for start, stop in _spans(stem)}
    known = poll.union(inner.intersection(words.bare_stem(file.name) for file in wanted))
    votes: Counter[tuple[str, str]] = Counter()
    for stem in stems:
        hits = [(start, stop) for start, stop in _spans(stem) if stem[start:stop] in known]
        longest = max((stop - start for start, stop in hits), default=0)
        votes.update((stem[:a], stem[b:]) for a, b in hits if b - a == longest)
    # Several are kept, so that two methods' maps in one folder are reported as a conflict.
    least = max(max(votes.values(), default=0) // 2, votes["", ""])
    return [affix for affix, count in votes.most_common() if count > least]


def _spans(stem: str) -> Iterator[tuple[int, int]]:
    """The runs of whole words and numbers in it."""
    return combinations([cut.start() for cut in _BOUNDARY.finditer(stem)], 2)


def _unpacked(folder: str) -> str:
    return words.folded("/".join(words.plain_parts(folder)))


def _without_roles(folder: str) -> str:
    return "/".join(filter(None, map(words.without_role, words.plain_parts(folder))))


def _without_role_folders(folder: str) -> str:
    parts = words.plain_parts(folder)
    return "/".join(p for p in parts if not words.names_masks(p) and not words.names_images(p))


def _nowhere(folder: str) -> str:
    return ""
