"""A model's files: which are the user's, what they hold, and copies of them elsewhere."""

import os
import sys
import sysconfig
import time
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import ModuleType

import numpy as np
from xxhash import xxh3_128_hexdigest

SIZE_LIMIT = 2**31
_SETTLED_SECONDS = 2  # the coarsest clock of a common file system

_PRODUCT = Path(__file__).parents[2]
_NOT_THE_USERS = tuple(
    form(str(root)) + os.sep
    for form in (os.path.normpath, os.path.realpath)
    for root in (
        sysconfig.get_path("stdlib"),
        Path(np.__file__).parents[1],
        *(_PRODUCT / package for package in ("flows", "saliency_tasks", "storage")),
        *("/dev", "/etc", "/proc", "/sys", "/usr/lib", "/usr/share"),
    )
)


@lru_cache(maxsize=2**14)
def is_users(path: str) -> bool:
    """Whether an absolute path lies outside Python, its installed packages and the system."""
    installed = {"site-packages", "dist-packages", "__pycache__"}.intersection(Path(path).parts)
    return not installed and not (path + os.sep).startswith(_NOT_THE_USERS)


def is_users_module(module: object) -> bool:
    if not issubclass(type(module), ModuleType):  # a cffi library passes `isinstance`
        return False
    # Not getattr, which would wake a lazy module.
    names = object.__getattribute__(module, "__dict__")
    place = names.get("__file__") or next(iter(names.get("__path__", ())), "")
    return isinstance(place, str) and os.path.isabs(place) and is_users(place)  # noqa: PTH117


def is_users_code(module: str) -> bool:
    """Whether what was defined under this module name is not installed anywhere."""
    return module == "__main__" or module not in sys.modules or is_users_module(sys.modules[module])


def absolute(path: str | Path) -> Path:
    return Path(os.path.normpath(Path(path).absolute()))


def files_of(path: Path) -> list[Path]:
    """A file itself, or everything in a folder."""
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if "__pycache__" not in file.parts)


def digest_of(path: Path) -> str | None:
    """The hash of a file, or None if it is missing, empty or unreadable."""
    try:
        if not path.is_file() or not (status := path.stat()).st_size:
            return None
        if status.st_size > SIZE_LIMIT:
            raise ValueError(f"{path} is too large for a model's file: the limit is 2 GiB")
        # A file that has only just changed could change again under the same time stamp.
        if time.time() - status.st_ctime < _SETTLED_SECONDS:
            return xxh3_128_hexdigest(path.read_bytes())
        return _digest(path, status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
    except OSError:
        return None


@lru_cache(maxsize=2**12)
def _digest(path: Path, *_stamp: int) -> str:
    return xxh3_128_hexdigest(path.read_bytes())


def mirrored(path: Path, root: Path) -> Path:
    """Where an absolute path lies in a copy of the file system under `root`."""
    return root.joinpath(*path.parts[1:])


@dataclass(frozen=True)
class Snapshot:
    """Files as they were at one moment, by absolute path. Those that were missing count too."""

    digests: dict[Path, str | None]
    contents: dict[Path, bytes]

    @classmethod
    def take(cls, paths: Iterable[Path]) -> "Snapshot":
        digests = {path: digest_of(path) for path in paths}
        present = [path for path in digests if digests[path] or os.path.isfile(path)]  # noqa: PTH113
        if sum(path.stat().st_size for path in present) > SIZE_LIMIT:
            raise ValueError(f"a model's files, {present[0]} and others, pass the limit of 2 GiB")
        return cls(digests, {path: path.read_bytes() if digests[path] else b"" for path in present})

    @property
    def fingerprint(self) -> str:
        """A hash of the contents in order, whatever their names and places."""
        return xxh3_128_hexdigest(" ".join(filter(None, self.digests.values())).encode())

    def is_current(self) -> bool:
        return all(digest_of(path) == digest for path, digest in self.digests.items())

    def unpack(self, root: Path) -> None:
        for path, content in self.contents.items():
            copy = mirrored(path, root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(content)
