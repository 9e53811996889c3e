"""A model's own view of the import system and the working directory.

Two models may each have a `utils.py`, and a notebook may hold a `utils` that has since been
edited. So a model's modules are in `sys.modules` only while it runs. That state belongs to the
whole process, so models take turns, which also suits those that are not thread-safe.
"""

import importlib
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType

from saliency_tasks.models.files import is_users_module

TURN = threading.RLock()
_MAIN = {"__main__", "__mp_main__"}


class Workspace:
    def __init__(self, search: Iterable[Path], directory: Path | None = None) -> None:
        self.search = [str(folder) for folder in search]
        self.directory = directory
        self.modules: dict[str, ModuleType] = {}
        self._is_new = True

    @contextmanager
    def entered(self) -> Iterator[None]:
        with TURN, chdir(self.directory) if self.directory else nullcontext():
            if self._is_new:
                importlib.invalidate_caches()
            clashing = _users(sys.modules) if self._is_new else self.modules
            self._is_new = False
            hidden = {name: sys.modules.pop(name) for name in clashing if name in sys.modules}
            others, path, no_bytecode = set(sys.modules), sys.path[:], sys.dont_write_bytecode
            sys.modules.update(self.modules)
            sys.path[:0] = self.search
            # Cached bytecode misses an edit that keeps a file's size and second.
            sys.dont_write_bytecode = True
            try:
                yield
            finally:
                added = _users(sorted(sys.modules.keys() - others))
                self.modules = {name: sys.modules.pop(name) for name in added}
                self.search = [item for item in sys.path if item in self.search or item not in path]
                sys.modules.update(hidden)
                sys.path[:], sys.dont_write_bytecode = path, no_bytecode


def _users(names: Iterable[str]) -> list[str]:
    return [
        name for name in list(names) if name not in _MAIN and is_users_module(sys.modules.get(name))
    ]
