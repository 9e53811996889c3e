"""A callable that the caller holds, such as a notebook's: pickled for workers, and hashed."""

import io
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from types import CodeType, SimpleNamespace
from typing import Any

import cloudpickle
from xxhash import xxh3_128

from saliency_tasks.models.imports import is_installed, users_modules
from saliency_tasks.models.model import ONE_AT_A_TIME

_LOCKS, _CACHE = (type(threading.Lock()), type(threading.RLock())), type(lru_cache(len))
# These say where something was defined, or what has been imported or warned of since.
_INCIDENTAL = {
    *("__cached__", "__file__", "__loader__", "__path__", "__spec__", "__package__", "__module__"),
    *("__name__", "__doc__", "__annotations__", "__firstlineno__", "__slotnames__"),
    *("__warningregistry__", "_cloudpickle_submodules"),
}


def pickled(value: Any) -> bytes:
    with _users_modules_by_value():
        _Pickler(buffer := io.BytesIO()).dump(value)
    return buffer.getvalue()


def hashed(value: Any) -> tuple[str, list[str]]:
    """A hash of all that a pickle of `value` holds, alike in every process, and its strings."""
    with _users_modules_by_value():
        return (hasher := _Hasher()).digest(value), hasher.texts


@contextmanager
def _users_modules_by_value() -> Iterator[None]:
    with ONE_AT_A_TIME, ExitStack() as stack:
        registered = cloudpickle.list_registry_pickle_by_value()
        for name, module in users_modules().items():
            if name not in registered and module.__name__ == name:
                cloudpickle.register_pickle_by_value(module)
                stack.callback(cloudpickle.unregister_pickle_by_value, module)
        yield


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)


class _Pickler(cloudpickle.Pickler):
    """Also takes caches and locks, with which models load their weights lazily."""

    def reducer_override(self, value: Any) -> Any:
        if type(value) in _LOCKS:
            return threading.RLock, ()
        if type(value) is _CACHE and not is_installed(value.__module__):
            return _cached, (value.__wrapped__, value.cache_parameters())
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # With cloudpickle's id, loading the copy would overwrite the caller's class's methods.
            make, (*definition, _tracking_id, extra), *state = reduced
            return make, (*definition, None, extra), *state
        return reduced


class _Hasher(_Pickler):
    def __init__(self) -> None:
        self.hash, self.texts = xxh3_128(), list[str]()
        super().__init__(SimpleNamespace(write=self.hash.update))

    def digest(self, value: Any) -> str:
        self.dump(value)
        return self.hash.hexdigest()

    def persistent_id(self, value: Any) -> Any:
        """What stands in for a value whose pickle would differ between processes, else None."""
        kind = type(value)
        if kind is str:  # pickle tells equal strings apart by their identity
            self.texts.append(value)
            return ascii(value).encode()
        if kind in (set, frozenset):
            return sorted(_Hasher().digest(item) for item in value)
        if kind.__module__.startswith("torch") and hasattr(value, "untyped_storage"):
            # A tensor's pickle holds its address.
            return str(value.dtype), value.detach().cpu().double().numpy()
        if kind is CodeType:
            names = value.co_names, value.co_varnames, value.co_argcount
            return value.co_code, value.co_exceptiontable, value.co_consts, names
        if kind is dict and not _INCIDENTAL.isdisjoint(value):
            return [item for item in value.items() if item[0] not in _INCIDENTAL]
        return [value.py_func] if kind.__name__ == "CPUDispatcher" else None  # numba's has an id
