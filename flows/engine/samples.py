"""A job's images and the files that go with them, as columns: no Python object per image."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.graph.sources import DIGEST_BYTES, File
from storage.arrow import from_texts, to_fixed_bytes, to_flags
from storage.cache import Keys
from storage.cache.records import join_keys
from storage.folder.redaction import without_secrets


class Files:
    """One file for each sample that has one. `identify` fills in `digests` and `sizes`."""

    def __init__(self, urls: pa.ChunkedArray, stamps: pa.ChunkedArray, stage: str) -> None:
        self.urls = urls
        self.stage = stage  # under which its failures are listed
        self.present = to_flags(pc.is_valid(urls))
        self.stamps = to_fixed_bytes(stamps)  # hashes of what the listing said
        self.digests = np.zeros(len(urls), f"S{DIGEST_BYTES}")
        self.sizes = np.zeros((len(urls), 2), np.int32)

    @property
    def identified(self) -> np.ndarray:
        return self.sizes[:, 0] > 0

    def url(self, row: int) -> str:
        return self.urls[row].as_py()

    def shown(self, row: int) -> str:
        """The URL as it may be shared, or "" where there is no file."""
        return without_secrets(self.url(row) or "")

    def file(self, row: int) -> File:
        return File(self.url(row), self.digests[row : row + 1].tobytes(), *self.sizes[row].tolist())

    def only(self, rows: list[int]) -> "Files":
        few = copy(self)
        few.urls, few.present = _texts(self.urls, rows), self.present[rows]
        few.stamps, few.digests, few.sizes = self.stamps[rows], self.digests[rows], self.sizes[rows]
        return few


@dataclass
class Samples:
    """The rows of a job. `files` is by source name, and its first entry is the sample itself."""

    names: pa.ChunkedArray  # relative to the data set
    dataset_names: Sequence[str]
    datasets: np.ndarray  # each row's place in `dataset_names`
    files: dict[str, Files]
    subsets: Mapping[str, str] = field(default_factory=dict)  # by data set: "first 120 of 1,000"

    def __len__(self) -> int:
        return len(self.datasets)

    @property
    def own(self) -> Files:
        return next(iter(self.files.values()))

    @cached_property
    def first_twin(self) -> np.ndarray:
        """For each row, the first whose files are the same byte for byte. Needs the digests."""
        contents = join_keys([files.digests for files in self.files.values()])
        _, first, inverse = np.unique(contents, return_index=True, return_inverse=True)
        complete = np.all([f.identified == f.present for f in self.files.values()], axis=0)
        return np.where(complete & complete[first[inverse]], first[inverse], np.arange(len(self)))

    def digests(self) -> dict[str, Keys]:
        return {name: files.digests for name, files in self.files.items()}

    def only(self, rows: list[int]) -> "Samples":
        """A few of the rows, at a cost that does not depend on the rest."""
        files = {name: each.only(rows) for name, each in self.files.items()}
        return Samples(_texts(self.names, rows), self.dataset_names, self.datasets[rows], files)


def _texts(column: pa.ChunkedArray, rows: list[int]) -> pa.ChunkedArray:
    return pa.chunked_array([from_texts([column[row].as_py() for row in rows])])
