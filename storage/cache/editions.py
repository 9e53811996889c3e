"""Probe records: what each edition of a stage answered on the probe pictures.

A record never changes, and is named after its content. Those of the first edition, which owns the
shelf of the recipe as declared, have a prefix.
"""

import re
from collections.abc import Mapping
from typing import Any, TypeAlias

from numpy.typing import NDArray
from xxhash import xxh3_64

from storage.cache.sealing import BrokenSeal, seal_arrays, unseal_arrays
from storage.cache.store import Store

Answers: TypeAlias = Mapping[str, NDArray[Any]]  # by picture

FIRST = "first-"
_FILE = re.compile(rf"((?:{FIRST})?[0-9a-f]{{16}})\.npz")


def record_name(answers: Answers) -> str:
    digest = xxh3_64()
    for picture in sorted(answers):
        digest.update(picture.encode() + answers[picture].tobytes())
    return digest.hexdigest()


def edition_of(record: str) -> str:
    """The `edition` of the stage that a record stands for."""
    return "" if record.startswith(FIRST) else record


class ProbeRecords:
    """The records of one declared recipe."""

    def __init__(self, store: Store, shelf: str) -> None:
        self._folder = store.root / f"probes/{shelf}"

    def read(self, name: str) -> Answers:
        """A missing or damaged record has no answers, so nothing agrees with it."""
        try:
            return unseal_arrays(self._folder.read(f"{name}.npz"))
        except (FileNotFoundError, BrokenSeal):
            return {}

    def read_all(self) -> dict[str, Answers]:
        files = (_FILE.fullmatch(entry.name) for entry in self._folder.list())
        return {name: self.read(name) for name in sorted(file[1] for file in files if file)}

    def write(self, name: str, answers: Answers) -> None:
        self._folder.write(f"{name}.npz", seal_arrays(answers))
