"""Finding the files that a model depends on: by watching it run, and by reading its source."""

import ast
import os
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from saliency_tasks.models.files import absolute, is_users

_FILE_NAME = re.compile(r"[^\x00-\x1f]{1,1000}\.[A-Za-z]\w{0,11}")


@dataclass
class Opened:
    """Paths as they were passed to `open`, in order."""

    read: list[str] = field(default_factory=list)
    written: list[str] = field(default_factory=list)


_RECORD: ContextVar[Opened | None] = ContextVar("opened", default=None)


@contextmanager
def watching_files() -> Iterator[Opened]:
    """Record what Python opens in this thread."""
    _install_hook()
    token = _RECORD.set(opened := Opened())
    try:
        yield opened
    finally:
        _RECORD.reset(token)


@cache
def _install_hook() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (opened := _RECORD.get()) and not isinstance(arguments[0], int):
        path, _, flags = arguments
        is_output = flags & (os.O_WRONLY | os.O_CREAT)
        (opened.written if is_output else opened.read).append(os.fsdecode(path))


class UsedFiles:
    """Gathers the user's files, and those that the Python files among them name in turn.

    Attributes:
        paths: In the order found, which the recipe depends on. Some may not exist.
        relative: The names of data files that were found from the working directory.
    """

    def __init__(self, declared: list[Path], folders: list[Path], outputs: Iterable[str]) -> None:
        self.paths = dict.fromkeys(declared)
        self.relative: list[str] = []
        self._folders, self._outputs = folders, set(map(absolute, outputs))
        for path in declared:
            self._follow(path)

    def add(self, name: str, bases: Iterable[Path]) -> None:
        """What may be a file's path, absolute or from any of `bases`."""
        for base in bases:
            path = absolute(base / os.path.expanduser(name))  # noqa: PTH111
            if path in self._outputs or not is_users(str(path)):
                continue
            if base == Path.cwd() and not Path(name).is_absolute() and path.suffix != ".py":
                self.relative.append(name)
            if path not in self.paths:
                self.paths[path] = None
                self._follow(path)

    def _follow(self, path: Path) -> None:
        if path.suffix == ".py":
            for name in _names_in_source(path):
                self.add(name, [path.parent, *self._folders])


def file_names(strings: Iterable[str]) -> list[str]:
    """The strings that look like a file's name. Compiled libraries open such files unseen."""
    return [text for text in strings if _FILE_NAME.fullmatch(text) and not text.endswith(".log")]


def module_files(module: str) -> list[str]:
    """The relative paths that importing a dotted name could read."""
    parts = module.split(".")
    stems = ["/".join(parts[: depth + 1]) for depth in range(len(parts))]
    return [stem + ending for stem in stems for ending in (".py", "/__init__.py")]


def _names_in_source(path: Path) -> list[str]:
    """The paths that a Python file spells out or may import, in branches not yet taken too."""
    strings, modules = [], []
    with suppress(OSError, SyntaxError, ValueError):
        tree = ast.parse(path.read_bytes())
        tree.body = [node for node in tree.body if not _is_script_part(node)]
        for node in ast.walk(tree):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                strings.append(node.value)
            elif isinstance(node, ast.Import):
                modules += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                package = f"{node.module}." if node.module else ""
                modules += [package + alias.name for alias in node.names]
    return file_names(strings) + [file for module in modules for file in module_files(module)]


def _is_script_part(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) == "__name__ == '__main__'"
