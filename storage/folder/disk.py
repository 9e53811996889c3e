"""Files on a local or network file system, named by absolute paths."""

# Making a Path costs more than reading a small file.
# ruff: noqa: PTH103, PTH105, PTH108, PTH116, PTH119, PTH120, PTH123

import errno
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from heapq import heappop, heappush
from pathlib import Path
from stat import S_ISDIR, S_ISLNK, S_ISREG
from typing import BinaryIO

from storage.errors import BadInput, StorageFault, TooLarge
from storage.folder.entry import Entry, Replaced

_MISSING = {errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENAMETOOLONG}
_CREATE_ATTEMPTS = 100


def read(path: str, most_bytes: float) -> bytes:
    with _reading(path), open(path, "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size > most_bytes:
            raise TooLarge.of(path, most_bytes)
        return file.readall()


def read_range(path: str, start: int, stop: int, version: str) -> bytes:
    with _reading(path), open(path, "rb", buffering=0) as file:
        if version and _entry(path, os.fstat(file.fileno())).version != version:
            raise Replaced(path)
        return os.pread(file.fileno(), stop - start, start)


def stat(path: str) -> Entry:
    with _reading(path):
        status = os.stat(path)
    if not S_ISREG(status.st_mode):
        raise FileNotFoundError(f"{path} is not a file")
    return _entry(os.path.basename(path), status)


def write(path: str, data: bytes | memoryview) -> None:
    with writer(path) as file:
        file.write(data)


@contextmanager
def writer(path: str) -> Iterator[BinaryIO]:
    temporary = f"{path.rpartition('/')[0]}/.{os.urandom(8).hex()}.partial"
    with _writing(path):
        try:
            with _create(temporary) as file:
                yield file
            os.replace(temporary, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(temporary)
            raise


def delete(folder: str, paths: Iterable[str]) -> None:
    parents: set[Path] = set()
    for path in map(Path, paths):
        with _writing(str(path)), suppress(FileNotFoundError, NotADirectoryError):
            path.unlink()
        parents.add(path.parent)
    root = Path(folder)
    for parent in parents:
        with suppress(OSError):  # rmdir refuses a folder that is not empty
            while parent != root:
                parent.rmdir()
                parent = parent.parent


def walk(
    folder: str, skip: Callable[[str], bool], takes: Callable[[str], bool] = bool
) -> Iterator[Entry]:
    """Every file below `folder`, following links except those that lead back up.

    A link is followed once, from the most direct path to it: the ways through nested links are
    exponentially many. `takes` chooses files by their name, before they cost a system call.
    """
    pending: list[tuple[int, str, tuple[Path, ...]]] = [(0, "", (Path(os.path.realpath(folder)),))]
    followed: set[Path] = set()
    while pending:
        links, prefix, trail = heappop(pending)
        for name, status, is_link in _children(trail[-1], takes):
            if S_ISREG(status.st_mode) or S_ISLNK(status.st_mode):
                yield _entry(prefix + name, status, is_link)
            elif S_ISDIR(status.st_mode) and not skip(prefix + name):
                real = path = trail[-1] / name
                if is_link:
                    real = path.resolve()
                    if path in followed or any(above.is_relative_to(real) for above in trail):
                        continue
                    followed.add(path)
                heappush(pending, (links + is_link, f"{prefix}{name}/", (*trail, real)))


def _children(
    folder: Path, takes: Callable[[str], bool]
) -> Iterator[tuple[str, os.stat_result, bool]]:
    """What a folder holds. Whatever is deleted meanwhile is left out."""
    with suppress(FileNotFoundError), _reading(str(folder)):
        # With a descriptor, the kernel does not walk the folder's path again for each file.
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with os.scandir(descriptor) as children:
                for child in children:
                    try:
                        if takes(child.name) or child.is_dir():
                            yield child.name, child.stat(), child.is_symlink()
                    except OSError as error:
                        if not child.is_symlink():
                            if error.errno != errno.ENOENT:
                                raise
                        elif takes(child.name):  # a broken link is listed, and fails when read
                            yield child.name, child.stat(follow_symlinks=False), True
        finally:
            os.close(descriptor)


def _entry(name: str, status: os.stat_result, is_link: bool = False) -> Entry:
    version = f"{status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"
    return Entry(name, status.st_size, status.st_mtime, version, is_link)


def _create(path: str) -> BinaryIO:
    # A concurrent delete may prune the parents between their making and the file's.
    for _ in range(_CREATE_ATTEMPTS):
        with suppress(FileNotFoundError):
            return open(path, "xb")
        with suppress(FileNotFoundError, FileExistsError):
            os.makedirs(os.path.dirname(path))
    return open(path, "xb")


@contextmanager
def _reading(path: str) -> Iterator[None]:
    try:
        yield
    except PermissionError as error:
        raise BadInput(f"Cannot read {path}: permission denied") from error
    except IsADirectoryError as error:
        raise FileNotFoundError(f"{path} is not a file") from error
    except UnicodeEncodeError as error:
        raise BadInput(f"Cannot read {path}: set PYTHONUTF8=1 for such names") from error
    except OSError as error:
        if error.errno in _MISSING:
            raise FileNotFoundError(f"{path} does not exist") from error
        raise StorageFault(f"Cannot read {path}: {error.strerror}") from error


@contextmanager
def _writing(path: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno is None:  # raised by the code that fills the file, not by the system
            raise
        kind = BadInput if error.errno == errno.ENAMETOOLONG else StorageFault
        raise kind(f"Cannot write {path}: {error.strerror}") from error
