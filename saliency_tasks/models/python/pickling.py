"""Copies of a live callable for workers that cannot import it."""

import io
import threading
from collections.abc import Callable
from functools import lru_cache
from types import ModuleType
from typing import Any

import cloudpickle

from saliency_tasks.models.files import is_users_code


def pickled(value: Any, modules: set[ModuleType]) -> bytes:
    """A pickle of `value` that holds the code of `modules` itself, not just their names."""
    registered = cloudpickle.list_registry_pickle_by_value()
    added = [module for module in modules if module.__name__ not in registered]
    for module in added:
        cloudpickle.register_pickle_by_value(module)
    try:
        _Pickler(buffer := io.BytesIO()).dump(value)
        return buffer.getvalue()
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)


def _cached(function: Callable[..., Any], options: dict[str, Any]) -> Callable[..., Any]:
    return lru_cache(**options)(function)


def _reduce_cached(function: Any) -> Any:
    if is_users_code(function.__module__):
        return _cached, (function.__wrapped__, function.cache_parameters())
    return function.__qualname__


# Beyond cloudpickle's: caches and locks, with which models load their weights lazily.
REDUCERS = cloudpickle.Pickler.dispatch_table.new_child(
    {
        type(lru_cache(len)): _reduce_cached,
        type(threading.Lock()): lambda _: (threading.RLock, ()),
        type(threading.RLock()): lambda _: (threading.RLock, ()),
    }
)


class _Pickler(cloudpickle.Pickler):
    dispatch_table = REDUCERS

    def reducer_override(self, value: Any) -> Any:
        reduced = super().reducer_override(value)
        if isinstance(value, type) and reduced is not NotImplemented and len(reduced) > 2:
            # Given its tracking id, loading a class here would overwrite the original's methods.
            make, (*definition, _tracking_id, extra), *state = reduced
            return make, (*definition, None, extra), *state
        return reduced
