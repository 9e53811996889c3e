"""Ids as names of files, and the check that each belongs to one row."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from storage.datasets import words
from storage.errors import BadInput
from storage.folder.redaction import short_hash

_MOST_BYTES = 200  # of a disk's 255, which leaves room for extensions
# Besides odd characters: what would hide a file, or name one of Windows' devices.
_UNSAFE = re.compile(r"[^\w.-]|^[.-]|\.$|^(?=(?:con|prn|aux|nul|com\d|lpt\d)(?:\.|$)).", re.I)


class IdRow(NamedTuple):
    id: str
    number: int
    file: str


class Repeat(NamedTuple):
    id: str
    rows: list[tuple[str, int]]


def name_for(own_id: str, path: str) -> str:
    """One part of a path, which differs for different ids. It ends as `path` does."""
    stem = _UNSAFE.sub(lambda odd: "".join(f"%{byte:02X}" for byte in odd[0].encode()), own_id)
    if len(encoded := stem.encode()) > _MOST_BYTES:
        stem = encoded[: _MOST_BYTES - 13].decode(errors="ignore") + short_hash(own_id)
    if (ending := words.extension(path)) in words.PICTURE_EXTENSIONS:
        return f"{stem}.{ending}"
    return f"{stem}.img" if "." in stem else stem  # or an output would lose the id's own ending


def repeats_among(rows: Iterable[IdRow]) -> tuple[int, list[Repeat]]:
    """How many ids are repeated, and the first few of them."""
    places = defaultdict(list)
    for row in rows:
        if row.id:
            places[row.id].append((row.file, row.number))
    repeats = [Repeat(each, sorted(at)[:10]) for each, at in places.items() if len(at) > 1]
    return len(repeats), sorted(repeats)[:3]


def refuse_repeats(found: Iterable[tuple[int, list[Repeat]]]) -> None:
    """Given `repeats_among` each share of the ids."""
    counts, repeats = zip(*found, strict=True)
    told = [
        f"{each!r} is in " + " and ".join(f"row {number} of {file}" for file, number in rows)
        for each, rows in sorted(repeat for some in repeats for repeat in some)[:3]
    ]
    if told:
        more = f"; {sum(counts):,} ids are repeated in all" if sum(counts) > len(told) else ""
        raise BadInput(f"Each row needs an id of its own, but {'; '.join(told)}{more}")
