"""The user's own modules and files: telling them from installed ones, and finding a model's."""

import ast
import importlib
import os
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from saliency_tasks.models.snapshot import absolute

_NOT_THE_USERS = tuple(
    form(str(root)) + os.sep
    for form in (os.path.normpath, os.path.realpath)
    for root in (
        sysconfig.get_path("stdlib"),
        Path(np.__file__).parents[1],
        *(Path(__file__).parents[2] / name for name in ("flows", "saliency_tasks", "storage")),
        *("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share"),
    )
)
_opened: ContextVar[tuple[list[Path], list[Path]] | None] = ContextVar("opened", default=None)
_add_audit_hook_once = cache(sys.addaudithook)


@lru_cache(maxsize=2**14)
def is_users(path: str) -> bool:
    """Whether a path is absolute and lies outside Python, its packages and the system."""
    if {"site-packages", "dist-packages", "__pycache__"}.intersection(Path(path).parts):
        return False
    return Path(path).is_absolute() and not (path + os.sep).startswith(_NOT_THE_USERS)


def users_modules() -> dict[str, ModuleType]:
    """Those that are imported now, other than the running script."""
    found = {}
    for name, module in sys.modules.copy().items():
        # A cffi library passes `isinstance`, and `getattr` would wake a lazy module.
        if issubclass(type(module), ModuleType) and name not in ("__main__", "__mp_main__"):
            names = object.__getattribute__(module, "__dict__")
            place = names.get("__file__") or next(iter(names.get("__path__", ())), "")
            if isinstance(place, str) and is_users(place):
                found[name] = module
    return found


def is_installed(module: str) -> bool:
    return module != "__main__" and module in sys.modules and module not in users_modules()


class Imports:
    """One model's modules, and the folders in which it finds them.

    Two models may each have a `utils.py`, and a notebook may hold a `utils` that has since been
    edited. So a model imports its modules afresh, and leaves none of them in `sys.modules`.
    """

    def __init__(self, folders: Iterable[Path]) -> None:
        self.folders = list(folders)
        self.modules: dict[str, ModuleType] = {}
        importlib.invalidate_caches()

    @contextmanager
    def entered(self) -> Iterator[None]:
        hidden = {name: sys.modules.pop(name) for name in users_modules()}
        path, no_bytecode = sys.path[:], sys.dont_write_bytecode
        sys.modules.update(self.modules)
        sys.path[:0] = map(str, self.folders)
        sys.dont_write_bytecode = True  # its cache misses an edit that keeps the size and second
        try:
            yield
        finally:
            self.modules = {name: sys.modules.pop(name) for name in users_modules()}
            self.folders = [p for p in dict.fromkeys(map(absolute, sys.path)) if is_users(str(p))]
            sys.modules.update(hidden)
            sys.path[:], sys.dont_write_bytecode = path, no_bytecode


@contextmanager
def opened_files() -> Iterator[tuple[list[Path], list[Path]]]:
    """The user's files that Python reads in this thread, and those that it writes."""
    _add_audit_hook_once(_note_opening)
    token = _opened.set(opened := (list[Path](), list[Path]()))
    try:
        yield opened
    finally:
        _opened.reset(token)


def _note_opening(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (opened := _opened.get()) and not isinstance(arguments[0], int):
        path, (read, written) = absolute(os.fsdecode(arguments[0])), opened
        if is_users(str(path)):
            (written if arguments[2] & (os.O_WRONLY | os.O_CREAT) else read).append(path)


def module_files(module: str, folders: Iterable[Path]) -> list[Path]:
    """The user's files that importing a dotted name could read."""
    parts = module.split(".")
    stems = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
    paths = (
        f"{f / stem}{end}" for f in folders for stem in stems for end in (".py", "/__init__.py")
    )
    return [Path(path) for path in paths if os.path.isfile(path) and is_users(path)]  # noqa: PTH113


class Sources:
    """Python files and all the user's files that they import, in branches not yet taken too.

    Attributes:
        texts: Their string constants, some of which may name files.
        imports_late: Whether such an import is indented, and so may run with each image.
    """

    def __init__(self, files: Iterable[Path], folders: list[Path]) -> None:
        self.files, self.imports_late = list(dict.fromkeys(files)), False
        self.texts: list[str] = []
        for file in self.files:  # the list grows as it is read
            for node in _nodes(file):
                if isinstance(node, ast.Constant) and isinstance(node.value, str):
                    self.texts.append(node.value)
                elif isinstance(node, ast.Import | ast.ImportFrom):
                    package, level = getattr(node, "module", None), getattr(node, "level", 0)
                    for alias in node.names:
                        name = f"{package}.{alias.name}" if package else alias.name
                        found = module_files(name, file.parents[level - 1 : level] or folders)
                        self.files += [path for path in found if path not in self.files]
                        self.imports_late |= bool(found and node.col_offset)


def _nodes(file: Path) -> Iterator[ast.AST]:
    """A Python file's syntax, without the part that runs only when it is a script."""
    with suppress(OSError, SyntaxError, ValueError):
        for node in ast.parse(file.read_bytes()).body if file.suffix == ".py" else ():
            if not (
                isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
            ):
                yield from ast.walk(node)
