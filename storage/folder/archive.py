"""Zip archives, read in place by byte ranges. A member is named `archive.zip!/member`."""

import io
import re
import struct
import threading
import zipfile
import zlib
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from storage.errors import BadInput, StorageFault
from storage.folder.backend import backend
from storage.folder.entry import Entry, Replaced
from storage.folder.locations import is_http
from storage.folder.ranges import RangeReader
from storage.folder.redaction import without_secrets

MAX_MEMBER_BYTES = 1 << 30
# A link may have a query. The members of shards are named as those of a zip are.
_SEPARATOR = re.compile(r"\.(?:zip|tar|parquet)(?:[?#][^!]*)?(?=!/)", re.IGNORECASE)
_LOCAL_HEADER = struct.Struct("<26xHH")  # ends in the lengths of the name and the extra field
_LONGEST_HEADER = _LOCAL_HEADER.size + 2 * 0xFFFF
_ENCRYPTED, _UTF8 = 0x1, 0x800
_KEPT_DIRECTORIES = 16
_DAMAGE = (zipfile.BadZipFile, zlib.error, struct.error, EOFError, ValueError)


class _Directory(NamedTuple):
    archive: Entry
    members: dict[str, tuple[zipfile.ZipInfo, int]]  # each with the offset at which it ends

    def member(self, url: str, name: str) -> tuple[zipfile.ZipInfo, int]:
        if name not in self.members:
            raise FileNotFoundError(f"{without_secrets(url)} holds no {name}")
        return self.members[name]


_directories: OrderedDict[str, _Directory] = OrderedDict()
_lock = threading.Lock()


def split_member(url: str) -> tuple[str, str | None]:
    """The archive and the member's name, or `url` and None if it names no member."""
    found = _SEPARATOR.search(url)
    return (url[: found.end()], url[found.end() + 2 :]) if found else (url, None)


def members(url: str) -> Iterator[Entry]:
    """The files in an archive, by their names there, which may be absolute or hold ".."."""
    archive, found = _load(url)
    for name, (info, _) in found.items():
        yield Entry(name, info.file_size, archive.modified, archive.version)


def stat_member(url: str, name: str) -> Entry:
    directory = _directory(url, backend(url).stat(url))
    info, _ = directory.member(url, name)
    return directory.archive._replace(name=name.rpartition("/")[2], size=info.file_size)


def read_member(url: str, name: str) -> bytes:
    """One request, which also proves that the directory in memory is still the archive's."""
    with suppress(Replaced, FileNotFoundError):
        return _unpack(url, name, _directory(url))
    try:
        return _unpack(url, name, _directory(url, backend(url).stat(url)))
    except Replaced:
        raise unsettled(url) from None


def unsettled(url: str) -> StorageFault:
    return StorageFault(f"{without_secrets(url)} keeps changing: wait until it is written")


def _directory(url: str, current: Entry | None = None) -> _Directory:
    """The directory in memory, unless the archive's `current` entry shows it to be outdated."""
    with _lock:
        known = _directories.get(url)
        if known is None or current not in (None, known.archive):
            known = _directories[url] = _load(url)
        _directories.move_to_end(url)
        if len(_directories) > _KEPT_DIRECTORIES:
            _directories.popitem(last=False)
        return known


def _load(url: str) -> _Directory:
    archive, shown = backend(url).stat(url), without_secrets(url)
    if is_http(url) and not archive.size:
        raise BadInput(f"Cannot read {shown}: the server does not give its size; download it first")
    try:
        with zipfile.ZipFile(RangeReader(url, archive)) as opened:
            infos = sorted(opened.infolist(), key=lambda info: info.header_offset)
    except Replaced:
        raise unsettled(url) from None
    except BadInput:  # from the server, and a ValueError like zipfile's own
        raise
    except (*_DAMAGE, NotImplementedError) as error:
        if isinstance(error.__context__, StorageFault):  # zipfile blames the file for any OSError
            raise error.__context__ from None
        raise BadInput(f"{shown} is not a whole zip archive: fetch it again") from error
    spans = pairwise([*(info.header_offset for info in infos), archive.size])
    found = {_name(info): (info, stop) for info, (_, stop) in zip(infos, spans, strict=True)}
    return _Directory(archive, {k: v for k, v in found.items() if not k.endswith("/")})


def _name(info: zipfile.ZipInfo) -> str:
    name = info.filename
    if not info.flag_bits & _UTF8:
        with suppress(UnicodeError):  # macOS writes UTF-8 without saying so
            name = name.encode("cp437").decode()
    return name.replace("\\", "/")


def _unpack(url: str, name: str, directory: _Directory) -> bytes:
    info, stop = directory.member(url, name)
    shown = without_secrets(url)
    if info.flag_bits & _ENCRYPTED:
        raise BadInput(f"{name} is encrypted: unpack {shown} first")
    # Only these two methods can be unpacked up to a bound, whatever size the archive claims.
    if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise BadInput(f"{name} is not compressed with Deflate: unpack {shown} first")
    if max(info.file_size, info.compress_size) > MAX_MEMBER_BYTES:
        raise BadInput(f"{name} unpacks to over {MAX_MEMBER_BYTES >> 20} MiB: unpack {shown} first")
    start = max(info.header_offset, 0)
    stop = min(stop, start + _LONGEST_HEADER + info.compress_size)
    try:
        if stop <= start:
            raise zipfile.BadZipFile("members overlap")
        packed = io.BytesIO(backend(url).read_range(url, start, stop, directory.archive.version))
        packed.seek(sum(_LOCAL_HEADER.unpack(packed.read(_LOCAL_HEADER.size))), io.SEEK_CUR)
        return zipfile.ZipExtFile(packed, "r", info).read(info.file_size + 1)
    except BadInput:
        raise
    except _DAMAGE as error:
        raise BadInput(f"{name} is damaged in {shown}: fetch the archive again") from error
