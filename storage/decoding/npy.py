"""Maps and masks saved by `numpy.save`. Nothing is ever unpickled."""

import io
import math
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.lib import format as npy_format
from numpy.typing import NDArray

from storage.errors import BadInput


def is_npy(data: bytes) -> bool:
    return data.startswith(npy_format.MAGIC_PREFIX)


def size(data: bytes) -> tuple[int, int]:
    """(height, width), from the header alone."""
    return _plane(_header(data)[0])


def load(data: bytes) -> NDArray[Any]:
    """A read-only (H, W) view of the numbers."""
    shape, fortran_order, dtype, offset = _header(data)
    if len(data) - offset < math.prod(shape) * dtype.itemsize:
        raise BadInput("The file is truncated or damaged (its end is missing)")
    values = np.frombuffer(data, dtype, math.prod(shape), offset)
    return values.reshape(_plane(shape), order="F" if fortran_order else "C")


def _header(data: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any], int]:
    stream = io.BytesIO(data)
    try:
        if npy_format.read_magic(stream) == (1, 0):
            shape, fortran_order, dtype = npy_format.read_array_header_1_0(stream)
        else:
            shape, fortran_order, dtype = npy_format.read_array_header_2_0(stream)
    except (ValueError, SyntaxError, TypeError, TokenError) as error:
        raise BadInput("The file is truncated or damaged (bad .npy header)") from error
    if dtype.kind not in "buif":
        raise BadInput(f"The array holds {dtype.name}: save an array of plain numbers")
    return shape, fortran_order, dtype, stream.tell()


def _plane(shape: tuple[int, ...]) -> tuple[int, int]:
    """The shape without the batch and channel axes of length 1 that networks leave."""
    axes = list(shape)
    while len(axes) > 2 and 1 in (axes[0], axes[-1]):
        axes.pop(0 if axes[0] == 1 else -1)
    if len(axes) != 2 or min(axes) < 1:
        raise BadInput(f"The array has shape {shape}: save one of shape (height, width)")
    return axes[0], axes[1]
