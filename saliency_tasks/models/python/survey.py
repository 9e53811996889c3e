"""A live callable, such as a notebook's, hashed with all that it uses."""

import dis
import sys
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from xxhash import xxh3_128

from saliency_tasks.models.files import is_users_code, is_users_module
from saliency_tasks.models.python.pickling import REDUCERS
from saliency_tasks.models.python.tracing import file_names, module_files

_LOADS = {"LOAD_GLOBAL", "LOAD_NAME"}
# These say where or when something was defined, or which Python features it has met since.
_INCIDENTAL = {
    *("__builtins__", "__cached__", "__file__", "__loader__", "__path__", "__spec__", "__doc__"),
    *("__name__", "__package__", "__module__", "__firstlineno__", "__warningregistry__"),
    *("__dict__", "__weakref__", "__slotnames__", "__annotations__", "_abc_impl"),
}


class Survey:
    """Walks from a value through its code, closures, globals and attributes.

    Installed code is known by name and version. A pickle would not do for the hash: it holds
    paths, and its bytes follow the hash seed and the identity of strings.

    Attributes:
        modules: The user's modules that were met.
        names: What may be paths of files that the code reads or imports.
    """

    def __init__(self, value: Any) -> None:
        self.modules: set[ModuleType] = set()
        self.names: list[str] = []
        self._hash = xxh3_128()
        self._met: dict[int, tuple[int, Any]] = {}  # holds the values, so that no id is reused
        self._visit(value)
        self.fingerprint = self._hash.hexdigest()

    def _note(self, *facts: Any) -> None:
        self._hash.update(ascii(facts).encode())

    def _visit(self, value: Any) -> None:
        kind = type(value)
        if value is None or kind in (bool, int, float, complex):
            self._note(value)
        elif kind is str or isinstance(value, PurePath):
            self._note(str(value))
            self.names += file_names([str(value)])
        elif kind in (bytes, bytearray):
            self._note("bytes", len(value))
            self._hash.update(value)
        elif kind is np.ndarray and not value.dtype.hasobject:
            self._note(value.dtype.descr, value.shape)
            self._hash.update(value.ravel().view(np.uint8).data)
        elif kind in (set, frozenset):
            self._note("set")
            self._visit(tuple(sorted(value, key=lambda item: Survey(item).fingerprint)))
        elif kind is tuple:
            self._note(len(value))
            for item in value:
                self._visit(item)
        elif id(value) in self._met:
            self._note("again", self._met[id(value)][0])
        else:
            self._met[id(value)] = len(self._met), value
            self._note(kind.__name__)
            self._visit(self._parts(value))

    def _parts(self, value: Any) -> tuple[Any, ...]:
        if type(value) in (list, dict):
            return tuple(value.items() if isinstance(value, dict) else value)
        if isinstance(value, CodeType):
            return self._code_parts(value)
        if isinstance(value, FunctionType):
            return self._function_parts(value)
        if isinstance(value, ModuleType):
            name = value.__name__
            return _attributes(value) if self._is_users(name) else _release(name)
        if isinstance(value, type):
            if self._is_users(value.__module__):
                return value.__bases__, _attributes(value)
            return value.__qualname__, _release(value.__module__)
        is_wrapper = "__wrapped__" in getattr(value, "__dict__", ())
        if is_wrapper and not is_users_code(type(value).__module__):
            return type(value), value.__wrapped__  # compiled or cached: the rest is volatile
        return _pickled_parts(value)

    def _code_parts(self, code: CodeType) -> tuple[Any, ...]:
        for step in dis.get_instructions(code):
            if step.opname == "IMPORT_NAME":
                self.names += module_files(step.argval)
        signature = code.co_varnames, code.co_argcount, code.co_kwonlyargcount
        return code.co_code, code.co_exceptiontable, code.co_consts, code.co_names, signature

    def _function_parts(self, function: FunctionType) -> tuple[Any, ...]:
        home, code = function.__globals__.get("__name__", "__main__"), function.__code__
        held = function.__defaults__, function.__kwdefaults__, function.__closure__
        if not self._is_users(home):
            is_wrapper = "<locals>" in code.co_qualname
            return code.co_qualname, _release(home), held if is_wrapper else None
        names = sorted((_globals_in(code) - _INCIDENTAL) & function.__globals__.keys())
        used = {name: function.__globals__[name] for name in names}
        return code, held, _attributes(function), used

    def _is_users(self, name: str) -> bool:
        """Whether a module is the user's. If so, it is noted in `modules`."""
        if is_users_module(module := sys.modules.get(name)) and module:
            self.modules.add(module)
        return is_users_code(name)


def _pickled_parts(value: Any) -> tuple[Any, ...]:
    """What pickle would rebuild it from: a maker, arguments, state, list items and dict items."""
    reducer = REDUCERS.get(type(value))
    reduced = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return (reduced,)
    return (*reduced[:3], *(tuple(items or ()) for items in reduced[3:5]))


def _attributes(value: Any) -> tuple[Any, ...]:
    return tuple(item for item in vars(value).items() if item[0] not in _INCIDENTAL)


def _release(module: str) -> tuple[str, str]:
    return module, str(getattr(sys.modules.get(module.partition(".")[0]), "__version__", ""))


def _globals_in(code: CodeType) -> set[str]:
    names = {step.argval for step in dis.get_instructions(code) if step.opname in _LOADS}
    return names.union(*(_globals_in(c) for c in code.co_consts if isinstance(c, CodeType)))
