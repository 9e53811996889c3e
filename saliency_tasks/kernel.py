"""The one compile policy for numba loops."""

import hashlib
import linecache
import pickle
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target
from numba.extending import is_jitted

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS: dict[str, Any] = {
    "nogil": True,  # and serial: Dask owns the parallelism
    "error_model": "numpy",
    "no_cfunc_wrapper": True,  # nothing calls it, and it takes a fifth of the compile time
}
# Enough to vectorise sums. Unlike full fastmath, NaN and infinity keep their meaning.
_REORDERING = ("reassoc", "contract", "nsz", "arcp")


class _OptionalCache(FunctionCache):
    """A cache that cannot be read or written, as on a full disk, costs only compile time."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        try:
            return super().load_overload(sig, target_context)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._empty()
            return None

    def save_overload(self, sig: Any, data: Any) -> None:
        try:
            super().save_overload(sig, data)
        except (OSError, EOFError, pickle.UnpicklingError):
            self._empty()  # the index is written first, and may now name a file of older code

    def _empty(self) -> None:
        with suppress(OSError):
            self.flush()


def _compile(function: Function, *, fastmath: tuple[str, ...] = ()) -> Function:
    compiled = numba.njit(**_OPTIONS, fastmath=set(fastmath))(function)
    if not is_jitted(compiled):
        raise RuntimeError("unset NUMBA_DISABLE_JIT: as plain Python, 8-bit sums would overflow")
    # numba names a cache file after the function, and renews it only when that function's own
    # file changes. With this in the name, it also does when something that was imported changes.
    function.__qualname__ += f"-{_digest_of_globals(function, fastmath)}"
    with suppress(RuntimeError):  # neither the install nor the home folder is writable
        cast(Any, compiled)._cache = _OptionalCache(function)  # as `enable_caching` does
    return cast(Function, compiled)


def _digest_of_globals(function: Callable[..., Any], options: object) -> str:
    """Of the constants and other kernels that are compiled into `function`."""
    digest = hashlib.sha256(repr(options).encode())
    for name in function.__code__.co_names:
        value: Any = function.__globals__.get(name)
        if is_jitted(value):
            callee = cast(Any, value).py_func
            source = "".join(linecache.getlines(callee.__code__.co_filename))
            digest.update((callee.__qualname__ + source).encode())
        elif isinstance(value, int | float | tuple | np.generic | np.ndarray):
            digest.update(pickle.dumps(value))
    return digest.hexdigest()[:12]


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
