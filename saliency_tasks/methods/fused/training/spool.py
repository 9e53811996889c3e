"""Examples take 300 kB for each image, so they wait in a file until training draws them."""

import os
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from saliency_tasks.arrays import Array


class SpooledCopies(Sequence[Array]):
    """The float16 examples of one image, in a file that many images share."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._spans: dict[int, tuple[int, int]] = {}

    def __setitem__(self, copy: int, example: Array) -> None:
        self._spans[copy] = self._file.seek(0, os.SEEK_END), self._file.write(example.tobytes())

    def __getitem__(self, copy: Any) -> Any:
        start, size = self._spans[range(len(self))[copy]]
        self._file.seek(start)
        return np.frombuffer(self._file.read(size), np.float16)

    def __len__(self) -> int:
        return len(self._spans)
