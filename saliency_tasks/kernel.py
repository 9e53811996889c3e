"""The one compile policy for numba loops."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target

Function = TypeVar("Function", bound=Callable[..., Any])

# Enough to vectorise sums. Unlike full fastmath, NaN and infinity keep their meaning.
_REORDERING = {"reassoc", "contract", "nsz", "arcp"}


def _compile(function: Function, **options: Any) -> Function:
    # Serial and without the GIL: Dask owns the parallelism.
    compiled = numba.njit(nogil=True, error_model="numpy", **options)(function)
    with suppress(RuntimeError):  # neither the install nor the home folder is writable
        compiled.enable_caching()
    return cast(Function, compiled)


def kernel(function: Function) -> Function:
    """Compile a loop with exact floating-point semantics."""
    return _compile(function)


def reordering_kernel(function: Function) -> Function:
    """Compile a loop whose floating-point sums may be reordered, so that they vectorise."""
    return _compile(function, fastmath=_REORDERING)


def load_runtime() -> None:
    """Do now what numba does at its first call, which takes as long as importing it."""
    with global_compiler_lock:
        cpu_target.target_context.refresh()
