"""Row numbers and hashes in arrays, which stand in for lists and sets of paths."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from storage.arrow import from_texts

Rows = NDArray[np.int32]  # row numbers, with NONE where there is no row
Keys = NDArray[np.int64]  # hashes of paths
NONE = -1


def where(condition: NDArray[np.bool_]) -> Rows:
    return np.flatnonzero(condition).astype(np.int32)


def sparse_text(texts: dict[int, str], rows: Rows) -> pa.Array:
    """The text of each of the rows, null for those that have none."""
    position = np.full(max(rows.max(initial=0), *texts, 0) + 2, NONE, np.int32)
    position[list(texts)] = np.arange(len(texts))
    return from_texts(texts.values(), position[rows])
