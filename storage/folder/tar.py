"""The files in a tar archive, in one pass that goes on after damage.

`tarfile` takes over three times as long for a header, and stops at damage or skips it in silence.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from storage.folder.ranges import RangeReader

_BLOCK = 512
_END = bytes(_BLOCK)
_FILES, _LINKS, _LONG_NAME, _PAX = b"0\x007", b"12", ord("L"), ord("x")
_MOST_EXTENDED_BYTES = 1 << 20
_PAX_RECORD = re.compile(rb"(?:^|\n)\d+ (path|size)=([^\n]*)")


class TarFile(NamedTuple):
    name: str
    start: int  # of its content
    size: int
    is_link: bool = False


class Damage(NamedTuple):
    """From `start` on, up to the next file if there is one."""

    start: int
    name: str = ""  # of the file that is cut off, if any


def files_in(archive: RangeReader, length: int) -> Iterator[TarFile | Damage]:
    """The caller may read from `archive` between two files."""
    position, extended, is_lost, has_ended = 0, dict[bytes, bytes](), False, False
    zeros_from: int | None = None
    while position < length:
        archive.seek(start := position)
        header, position = archive.read(_BLOCK), position + _BLOCK
        if header == _END:
            zeros_from, has_ended = start if zeros_from is None else zeros_from, True
            continue
        size = _size(header)
        # Zeros end an archive. Where more follows, a download has left a hole.
        if not is_lost and (size is None or zeros_from is not None):
            yield Damage(start if zeros_from is None else zeros_from)
        is_lost, zeros_from, has_ended = size is None, None, False
        if size is None:
            extended = {}
            continue
        if (kind := header[156]) in (_PAX, _LONG_NAME):
            content = archive.read(min(size, _MOST_EXTENDED_BYTES))
            is_name = kind == _LONG_NAME
            extended.update([(b"path", content)] if is_name else _PAX_RECORD.findall(content))
        else:
            name = _text(extended.get(b"path") or _name(header))
            size = int(given) if (given := extended.get(b"size", b"")).isdigit() else size
            extended = {}
            if position + size > length:
                yield Damage(position, name)
                return
            if kind in _FILES or kind in _LINKS:
                yield TarFile(name, position, size, kind in _LINKS)
        position += size + -size % _BLOCK
    if not (has_ended or is_lost):
        yield Damage(length)


def _size(header: bytes) -> int | None:
    """None unless this is a header. Its checksum counts its own eight bytes as spaces."""
    checksum, size = header[148:156], header[124:136]
    try:
        if len(header) < _BLOCK or _octal(checksum) != sum(header) - sum(checksum) + 8 * ord(" "):
            return None
        return int.from_bytes(size[1:]) if size[0] & 0x80 else abs(_octal(size))
    except ValueError:
        return None


def _octal(field: bytes) -> int:
    return int(field.strip(b" \0") or b"0", 8)


def _name(header: bytes) -> bytes:
    has_prefix = header[345] and header[257:263] == b"ustar\0"  # GNU's format keeps times there
    return header[345:500].rstrip(b"\0") + b"/" + header[:100] if has_prefix else header[:100]


def _text(name: bytes) -> str:
    return name.partition(b"\0")[0].decode(errors="backslashreplace")
