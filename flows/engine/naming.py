"""The names under which samples' files are written."""

from functools import cached_property
from posixpath import splitext

import numpy as np
import xxhash

from flows.engine.samples import Samples


class OutputNames:
    """A sample's relative path without its extension, which stays where two would collide.

    In a job with several data sets, each has a folder of its own.
    """

    def __init__(self, samples: Samples) -> None:
        self._samples = samples

    def of(self, rows: np.ndarray) -> list[str]:
        paths = map(self._path, rows.tolist())
        keeps = self._keeps_extension[rows]
        return [
            path if keep else splitext(path)[0] for path, keep in zip(paths, keeps, strict=True)
        ]

    def _path(self, row: int) -> str:
        samples = self._samples
        name = samples.names[row].as_py()
        several = len(samples.dataset_names) > 1
        return f"{samples.dataset_names[samples.datasets[row]]}/{name}" if several else name

    @cached_property
    def _keeps_extension(self) -> np.ndarray:
        # Without regard to case, since the outputs may land on a disk that has none.
        paths = (self._path(row).casefold() for row in range(len(self._samples)))
        pairs = ((_hash(splitext(path)[0]), _hash(path)) for path in paths)
        stems, whole = np.fromiter(pairs, np.dtype((np.uint64, 2))).T
        _, inverse, counts = np.unique(stems, return_inverse=True, return_counts=True)
        return (counts[inverse] > 1) | np.isin(stems, whole)


def _hash(text: str) -> int:
    return xxhash.xxh3_64_intdigest(text.encode())
