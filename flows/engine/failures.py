"""Which samples failed, where and why. Failures are never stored, so a rerun tries them again."""

import re
from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from flows.engine.samples import Samples
from flows.errors import RunFailed
from storage.arrow import from_numpy, from_texts
from storage.folder.redaction import without_secrets

HOPELESS_SHARE = 0.9
HOPELESS_COUNT = 20
FAIR_SAMPLE = 6  # batches to see before giving up on a job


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
        self._rows_at: dict[str, set[int]] = defaultdict(set)  # by recipe

    def add(self, row: int, recipe: str, failure: Failure) -> None:
        """Record that the stage with `recipe`, and so all after it, cannot be had for `row`."""
        self.first.setdefault(row, failure._replace(reason=without_secrets(failure.reason)))
        self._rows_at[recipe].add(row)

    def rows_at(self, recipe: str) -> list[int]:
        return list(self._rows_at.get(recipe, ()))

    def copy_from(self, other: "Failures", rows: np.ndarray, originals: np.ndarray) -> None:
        """Give each of `rows` the failures that its original has in `other`."""
        for recipe, failed in list(other._rows_at.items()):
            for at in np.flatnonzero(np.isin(originals, list(failed))).tolist():
                self.add(int(rows[at]), recipe, other.first[int(originals[at])])

    def table(self, samples: Samples) -> pa.Table:
        rows = sorted(self.first)
        columns = {
            "path": [samples.own.shown(row) or samples.names[row].as_py() for row in rows],
            "stage": [self.first[row].stage for row in rows],
            "reason": [self.first[row].reason for row in rows],
        }
        texts = {name: from_texts(column) for name, column in columns.items()}
        numbers = np.array(rows, int)
        return pa.table({**texts, **samples.labels(numbers), "row": from_numpy(numbers)})


def is_hopeless(*, failed: int, out_of: int) -> bool:
    return failed >= max(HOPELESS_COUNT, HOPELESS_SHARE * out_of)


class Odds:
    """Whether nearly all images fail in one way, judged from the batches so far.

    A batch holds files of like lengths, and the smaller they are the more. So the share of
    failures must be hopeless over the batches, as well as over the images.
    """

    def __init__(self) -> None:
        self.failed = self._tried = self._batches = 0
        self._shares = 0.0

    def add(self, *, failed: int, out_of: int, is_batch: bool = True) -> None:
        self.failed, self._tried = self.failed + failed, self._tried + out_of
        if is_batch and out_of:
            self._batches, self._shares = self._batches + 1, self._shares + failed / out_of

    @property
    def is_hopeless(self) -> bool:
        is_fair = self._batches >= FAIR_SAMPLE and self._shares >= HOPELESS_SHARE * self._batches
        return is_fair and is_hopeless(failed=self.failed, out_of=self._tried)


class NearlyAllFailed(RunFailed):
    """Going on would only repeat one error."""

    failures: pa.Table | None = None

    @classmethod
    def as_in(cls, failures: pa.Table, *, failed: int, out_of: int) -> "NearlyAllFailed":
        """`failures` is a `Failures.table` with some of them."""
        rows = failures.to_pylist()
        causes = [(row["stage"], cause_of(row["reason"])) for row in rows]
        row = rows[causes.index(Counter(causes).most_common(1)[0][0])]
        error = cls(
            f"{failed} of {out_of} images failed, most of them in "
            f"{row['stage']} as {row['path']} did: {row['reason']}"
        )
        error.failures = failures
        return error
