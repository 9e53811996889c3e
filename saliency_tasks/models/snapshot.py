"""A model's files as they were at one moment: hashed for its recipe, and copied for its workers."""

import os
import sys
import time
import weakref
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from tempfile import mkdtemp

from xxhash import xxh3_128_hexdigest

SIZE_LIMIT = 2**31
_SETTLED_SECONDS = 2  # the coarsest clock of a common file system

# Its input ends when its parent does. SLURM sends SIGTERM to every process of a job.
_REMOVER = """
import shutil, signal, sys
signal.signal(signal.SIGTERM, signal.SIG_IGN)
sys.stdin.readline()
shutil.rmtree(sys.argv[1], ignore_errors=True)
"""


def absolute(path: str | Path) -> Path:
    return Path(os.path.abspath(os.path.expanduser(path)))  # noqa: PTH100, PTH111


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


@dataclass(frozen=True)
class Snapshot:
    """Files by absolute path. Those that are missing or stay on this machine have only a digest."""

    digests: dict[Path, str | None]
    contents: dict[Path, bytes]

    @classmethod
    def take(
        cls, paths: list[Path], hashed_only: Iterable[Path] = (), earlier: "Snapshot | None" = None
    ) -> "Snapshot":
        """The files that an `earlier` one holds stay as they were then."""
        held = earlier.contents if earlier else {}
        digests = {
            path: earlier.digests[path] if earlier and path in held else digest_of(path)
            for path in dict.fromkeys([*paths, *hashed_only])
        }
        sent = [path for path in dict.fromkeys(paths) if os.path.isfile(path)]  # noqa: PTH113
        if sum(path.stat().st_size for path in sent) > SIZE_LIMIT:
            raise ValueError(f"a model's files, {sent[0]} and others, pass the limit of 2 GiB")
        contents = dict.fromkeys(sent, b"")  # one without a digest is empty or unreadable
        contents |= {path: held.get(path) or path.read_bytes() for path in sent if digests[path]}
        return cls(digests, contents)

    @property
    def size(self) -> int:
        return sum(map(len, self.contents.values()))

    @property
    def fingerprint(self) -> str:
        """A hash of the contents in order, whatever their names and places."""
        return xxh3_128_hexdigest(" ".join(filter(None, self.digests.values())).encode())

    def is_current(self, paths: Iterable[Path] | None = None) -> bool:
        """Whether this machine has the same files, or the same `paths` among them."""
        return all(
            digest_of(p) == self.digests[p] for p in (self.digests if paths is None else paths)
        )


class Copy:
    """A snapshot's files in a temporary folder, until this object or this process is gone.

    A process removes it, since `tempfile` needs an orderly exit, which workers seldom get.
    """

    def __init__(self, files: Snapshot) -> None:
        self._root = Path(mkdtemp(prefix="saliency-model-")).resolve()
        command = [sys.executable, "-I", "-S", "-c", _REMOVER, str(self._root)]
        remover = Popen(command, stdin=PIPE, stdout=DEVNULL, start_new_session=True)
        weakref.finalize(self, remover.communicate, b"\n")
        for path, content in files.contents.items():
            self.locate(path).parent.mkdir(parents=True, exist_ok=True)
            self.locate(path).write_bytes(content)

    def locate(self, path: Path) -> Path:
        return self._root.joinpath(*path.parts[1:])

    def original(self, path: Path) -> Path:
        """The reverse of `locate`. A path outside the copy stays as it is."""
        return "/" / path.relative_to(self._root) if path.is_relative_to(self._root) else path
