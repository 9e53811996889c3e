"""Images and the files that go with them, as columns: no Python object per image."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from posixpath import splitext
from string import ascii_lowercase
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.graph.sources import DIGEST_BYTES, File, digest_of
from storage.arrow import Column, from_texts, take, to_flags
from storage.cache import Keys
from storage.cache.records import join_keys
from storage.folder.inputs import WITNESSES
from storage.folder.members import Member
from storage.folder.redaction import without_secrets
from storage.parts import places_of

FILE_COLUMNS = np.dtype(
    [
        ("stamp", "S16"),  # a hash of what the listing said
        ("length", "<i8"),  # in bytes, or -1 where there is no file
        ("is_new", "?"),  # still to be read, for the two below
        ("digest", f"S{DIGEST_BYTES}"),
        ("size", "<i4", 2),  # height and width, or zero
    ]
)


@dataclass(repr=False)
class Files:
    """One file for each sample that has one, such as its mask."""

    stage: str  # under which their failures are listed
    urls: pa.ChunkedArray
    columns: np.ndarray  # of `FILE_COLUMNS`

    @property
    def present(self) -> np.ndarray:
        return to_flags(pc.is_valid(self.urls))

    @property
    def identified(self) -> np.ndarray:
        return self.sizes[:, 0] > 0

    @property
    def digests(self) -> Keys:
        return self.columns["digest"]

    @property
    def sizes(self) -> np.ndarray:
        return self.columns["size"]

    def url(self, row: int) -> str:
        return self.urls[row].as_py()

    def shown(self, row: int) -> str:
        """The URL as it may be shared, or "" where there is no file."""
        return without_secrets(self.url(row) or "")

    def file(self, row: int, content: bytes | None = None) -> File:
        height, width = self.sizes[row].tolist()
        return File(self.url(row), self.digests[row : row + 1].tobytes(), height, width, content)


@dataclass(repr=False)
class Samples:
    """`files` is by the name of a source stage, and its first entry is the sample itself."""

    names: pa.ChunkedArray  # relative to the data set
    dataset_names: Sequence[str]
    datasets: np.ndarray  # each row's index in `dataset_names`
    places: np.ndarray  # see `storage.parts`
    files: dict[str, Files]
    ids: pa.ChunkedArray | None = None  # unless no data set of the job has any

    def __len__(self) -> int:
        return len(self.datasets)

    def __getitem__(self, rows: np.ndarray) -> Self:
        files = {
            name: Files(each.stage, take(each.urls, rows), each.columns[rows])
            for name, each in self.files.items()
        }
        return replace(
            self,
            names=take(self.names, rows),
            datasets=self.datasets[rows],
            places=self.places[rows],
            files=files,
            ids=None if self.ids is None else take(self.ids, rows),
        )

    @property
    def own(self) -> Files:
        return next(iter(self.files.values()))

    @property
    def is_new(self) -> np.ndarray:
        """The rows that have a file which is still to be read."""
        return np.any([files.columns["is_new"] for files in self.files.values()], axis=0)

    def labels(self, rows: np.ndarray) -> dict[str, Column]:
        """The columns that say which image a row of a table is about."""
        return {
            "dataset": from_texts(self.dataset_names, self.datasets[rows]),
            "image": take(self.names, rows),
            **({} if self.ids is None else {"id": take(self.ids, rows)}),
        }

    def reading_order(self) -> np.ndarray:
        """For each sample in a shard, its rank by shard and position. For any other, zero."""
        ranks = np.zeros(len(self), int)
        if pc.any(pc.match_substring(self.own.urls, "!/")).as_py():
            members = enumerate(Member.at(url or "") for url in self.own.urls.to_pylist())
            rows = [row for _, row in sorted((m[:2], row) for row, m in members if m)]
            ranks[rows] = np.arange(1, len(rows) + 1)
        return ranks

    def output_names(self, *, in_place: bool) -> list[str]:
        """Each one's relative path without its extension, which stays where two would collide.

        In a job with several data sets, each has a folder of its own. With `in_place`, an
        unusual extension stays too, without which the name would have another place.
        """
        paths = self.names.to_pylist()
        stems = [splitext(path)[0] for path in paths]
        if in_place:
            for row in np.flatnonzero(places_of(stems) != self.places).tolist():
                stems[row] = paths[row]
        if len(folders := self.dataset_names) > 1:
            starts = [f"{folders[number]}/" for number in self.datasets.tolist()]
            paths, stems = (list(map(str.__add__, starts, names)) for names in (paths, stems))
        # Without regard to case, since the outputs may land on a disk that has none.
        taken = Counter(map(str.casefold, chain(stems, paths)))
        pairs = zip(paths, stems, strict=True)
        names = [path if taken[stem.casefold()] > 1 else stem for path, stem in pairs]
        if self.ids is None:
            return names
        taken = Counter(map(str.casefold, names))  # ids such as "aB" and "Ab" are common
        return [name + _ending(name) if taken[name.casefold()] > 1 else name for name in names]

    def is_unreadable(self, rows: list[int]) -> np.ndarray:
        """Whether one of each row's files was read in vain."""
        columns = [files.columns[rows] for files in self.files.values()]
        in_vain = [(c["length"] >= 0) & ~c["is_new"] & (c["size"][:, 0] == 0) for c in columns]
        return np.any(in_vain, axis=0)

    def witnesses(self) -> list[str]:
        """A few files from all over. See `add_witnesses`."""
        rows = range(0, len(self), len(self) // WITNESSES + 1)
        return list(filter(None, map(self.own.url, rows)))

    def first_twins(self) -> np.ndarray:
        """For each row, the first whose files are known to be the same byte for byte."""
        contents = join_keys([files.digests for files in self.files.values()])
        _, first, inverse = np.unique(contents, return_index=True, return_inverse=True)
        known = np.all([f.identified == f.present for f in self.files.values()], axis=0)
        return np.where(known & known[first[inverse]], first[inverse], np.arange(len(self)))

    def assuming_new(self, sizes: np.ndarray | tuple[int, int]) -> Self:
        """A copy in which each unread file has content that no store has seen, of this size."""
        files = {name: replace(f, columns=f.columns.copy()) for name, f in self.files.items()}
        for columns in (each.columns for each in files.values()):
            is_new = columns["is_new"].copy()
            columns["digest"][is_new], columns["is_new"] = columns["stamp"][is_new], False
            columns["size"][is_new] = np.broadcast_to(sizes, (len(self), 2))[is_new]
        return replace(self, files=files)


def _ending(name: str) -> str:
    """A hash in the form of an extension, which leaves a name's place as it is."""
    return "." + "".join(ascii_lowercase[byte % 26] for byte in digest_of(name.encode())[:4])
