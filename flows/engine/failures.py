"""Which samples failed, where and why. Failures are never stored, so a rerun tries them again."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from flows.errors import RunFailed
from storage.folder.redaction import without_secrets

HOPELESS_SHARE = 0.9
HOPELESS_COUNT = 20


class Failure(NamedTuple):
    stage: str
    reason: str


def describe(error: BaseException) -> str:
    """An error on one line. A ValueError is a message for people, and others need their type."""
    text = " ".join(without_secrets(str(error)).split())
    if isinstance(error, FileNotFoundError):
        return f"a file is missing: {without_secrets(str(error.filename or text))}"
    return text if isinstance(error, ValueError) and text else f"{type(error).__name__}: {text}"


def cause_of(reason: str) -> str:
    """A reason without what differs from image to image."""
    return re.sub(r"(?<![\w.])\d+(\.\d+)?(x\d+)?", "N", re.sub(r"\S*/\S+", "FILE", reason))


class Failures:
    def __init__(self) -> None:
        self.first: dict[int, Failure] = {}  # by row
        self._rows_at: dict[str, list[int]] = defaultdict(list)

    def add(self, row: int, recipe: str, failure: Failure) -> None:
        """Record that the stage with `recipe`, and so all after it, cannot be had for `row`."""
        self.first.setdefault(row, failure._replace(reason=without_secrets(failure.reason)))
        self._rows_at[recipe].append(row)

    def rows_at(self, recipe: str) -> list[int]:
        return self._rows_at.get(recipe, [])

    def spread_to_twins(self, first_twin: np.ndarray) -> None:
        """Identical files are computed once, so they fail together."""
        for recipe, rows in self._rows_at.items():
            for twin in np.setdiff1d(np.flatnonzero(np.isin(first_twin, rows)), rows).tolist():
                self.add(twin, recipe, self.first[int(first_twin[twin])])

    def commonest(self) -> tuple[int, Failure]:
        """A row that failed from the commonest cause, and its failure."""
        causes = {row: (stage, cause_of(reason)) for row, (stage, reason) in self.first.items()}
        top = Counter(causes.values()).most_common(1)[0][0]
        row = min(row for row, cause in causes.items() if cause == top)
        return row, self.first[row]


def is_hopeless(*, failed: int, out_of: int) -> bool:
    return failed >= max(HOPELESS_COUNT, HOPELESS_SHARE * out_of)


class NearlyAllFailed(RunFailed):
    """Going on would only repeat one error."""
