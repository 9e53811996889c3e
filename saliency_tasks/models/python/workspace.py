"""A model's own view of the import system and the working directory.

Two models may each have a `utils.py`, and a notebook may hold a `utils` that has since been
edited. So a model's modules are in `sys.modules` only while it runs. That state belongs to the
whole process, so models take turns, which also suits those that are not thread-safe.
"""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext
from pathlib import Path
from types import ModuleType

from saliency_tasks.models.files import is_users_module
from saliency_tasks.models.model import ONE_AT_A_TIME

_MAIN = {"__main__", "__mp_main__"}


class Workspace:
    """What is swapped in while one model loads or runs.

    Attributes:
        search: The folders that go first on `sys.path`, with any that the model has added.
        directory: The working directory, if it is not the process's.
        modules: The user's modules that the model has imported so far.
    """

    def __init__(self, search: Iterable[Path], directory: Path | None = None) -> None:
        self.search = [str(folder) for folder in search]
        self.directory = directory
        self.modules: dict[str, ModuleType] = {}
        self._is_new = True

    @contextmanager
    def entered(self) -> Iterator[None]:
        with ONE_AT_A_TIME, chdir(self.directory) if self.directory else nullcontext():
            hidden = self._hide_clashing_modules()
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

    def _hide_clashing_modules(self) -> dict[str, ModuleType]:
        """All of the user's at first, when it is not yet known which the model imports."""
        names = list(self.modules)
        if self._is_new:
            importlib.invalidate_caches()
            names, self._is_new = _users(sys.modules), False
        return {name: sys.modules.pop(name) for name in names if name in sys.modules}


def _users(names: Iterable[str]) -> list[str]:
    return [
        name for name in list(names) if name not in _MAIN and is_users_module(sys.modules.get(name))
    ]
