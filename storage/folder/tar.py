"""The files in a tar archive, in one pass that goes on after damage.

`tarfile` takes over three times as long for a header, and stops at damage or skips it in silence.
"""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple, TypeAlias

from storage.folder.ranges import RangeReader

Form: TypeAlias = Literal["plain", "link", "sparse"]  # only a plain file's content is its bytes

_BLOCK = 512
_END = bytes(_BLOCK)
# By the type of a header. Others, such as folders and global PAX headers, are passed over.
_FORMS: dict[bytes, Form] = {
    **dict.fromkeys([b"0", b"\0", b"7"], "plain"),
    **dict.fromkeys([b"1", b"2"], "link"),
    b"S": "sparse",
}
_WITHOUT_CONTENT = b"123456"  # whatever size they state
_PAX, _LONG_NAME, _LONG_LINK, _OLD_SPARSE = b"x", b"L", b"K", b"S"
_MOST_EXTENDED_BYTES = 1 << 20
_PAX_RECORD = re.compile(rb"(\d{1,9}) ([^=]+)=")  # its whole length, and its key


class TarFile(NamedTuple):
    name: str
    start: int  # of its content
    size: int
    form: Form = "plain"


class Damage(NamedTuple):
    """From `start` on, up to the next file if there is one."""

    start: int
    name: str = ""  # of the file that is cut off, if any


def files_in(archive: RangeReader, length: int) -> Iterator[TarFile | Damage]:
    """The caller may read from `archive` between two files."""
    position, is_lost = 0, False
    extended: dict[bytes, bytes] = {}  # what earlier headers say of the next file
    zeros_from: int | None = None
    while position < length:
        archive.seek(start := position)
        header, position = archive.read(_BLOCK), position + _BLOCK
        if header == _END:
            zeros_from = start if zeros_from is None else zeros_from
            continue
        size, kind = _size(header), header[156:157]
        # Zeros end an archive. Where more follows, a download has left a hole.
        if not is_lost and (size is None or zeros_from is not None):
            yield Damage(start if zeros_from is None else zeros_from)
        is_lost, zeros_from = size is None, None
        if size is None:
            extended = {}
            continue
        if kind == _PAX:
            extended.update(_pax_records(archive.read(min(size, _MOST_EXTENDED_BYTES))))
        elif kind == _LONG_NAME:
            extended[b"path"] = archive.read(min(size, _MOST_EXTENDED_BYTES))
        elif kind != _LONG_LINK:
            if kind == _OLD_SPARSE:
                position += _BLOCK * _blocks_of_holes(header, archive)
            name, size, form = _described(header, size, extended)
            extended = {}
            if position + size > length:
                yield Damage(position, name)
                return
            if form:
                yield TarFile(name, position, size, form)
        position += size + -size % _BLOCK
    if zeros_from is None and not is_lost:
        yield Damage(length)


def _described(
    header: bytes, size: int, extended: dict[bytes, bytes]
) -> tuple[str, int, Form | None]:
    """A member's name, the size of its content in the archive, and its form."""
    name = extended.get(b"GNU.sparse.name") or extended.get(b"path") or _name(header)
    if (kind := header[156:157]) in _WITHOUT_CONTENT:
        size = 0
    elif (given := extended.get(b"size", b"")).isdigit():
        size = int(given)
    is_sparse = any(key.startswith(b"GNU.sparse.") for key in extended)
    return _text(name), size, "sparse" if is_sparse else _FORMS.get(kind)


def _pax_records(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """A value may hold line breaks, so only a record's length says where it ends."""
    start = 0
    while (record := _PAX_RECORD.match(content, start)) and int(record[1]):
        start += int(record[1])
        yield record[2], content[record.end() : start - 1]


def _blocks_of_holes(header: bytes, archive: RangeReader) -> int:
    """How many continue a sparse file's header. Each has a byte that says whether more follow."""
    count, has_more = 0, header[482]
    while has_more:
        count, has_more = count + 1, any(archive.read(_BLOCK)[504:505])
    return count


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
