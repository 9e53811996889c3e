"""Examples take up to a megabyte each, so they wait in a file until training draws them."""

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from saliency_tasks.arrays import Array


class SpooledArrays(Sequence[Array]):
    """Arrays in a file, which other such sequences may share. They may be set in any order."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._places: dict[int, tuple[int, int, np.dtype, tuple[int, ...]]] = {}

    def __setitem__(self, number: int, array: Array) -> None:
        start = self._file.seek(0, os.SEEK_END)
        self._places[number] = start, self._file.write(array.tobytes()), array.dtype, array.shape
        self._file.flush()

    def __getitem__(self, number: Any) -> Any:
        start, size, dtype, shape = self._places[range(len(self))[number]]
        # Forked readers share the file's position, so none may move it.
        return np.frombuffer(os.pread(self._file.fileno(), size, start), dtype).reshape(shape)

    def __len__(self) -> int:
        return len(self._places)
