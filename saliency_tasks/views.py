"""Arrays as kernels want them."""

import numpy as np

from saliency_tasks.arrays import Array


def read_only(array: Array) -> Array:
    """A contiguous read-only view, so that a kernel compiles once wherever its input came from."""
    view = np.ascontiguousarray(array).view()
    view.flags.writeable = False
    return view
