"""Reading a part of a file that is too large to fetch whole."""

import io
from typing import Any

from storage.folder.backend import backend
from storage.folder.entry import Entry
from storage.folder.locations import is_url

REQUEST_BYTES = 32 << 20  # from an object store or a web server
_DISK_BYTES = 1 << 20


class RangeReader(io.RawIOBase):
    """One version of a file, seekable wherever it is kept."""

    def __init__(self, url: str, entry: Entry) -> None:
        self._url, self._entry, self._position = url, entry, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._entry.size)[whence]
        if position < 0:
            raise OSError("seek before the start of the file")
        self._position = position
        return position

    def read(self, size: int = -1) -> Any:
        start, end = self._position, self._entry.size
        stop = end if size < 0 else min(start + size, end)
        if stop <= start:
            return b""
        self._position = stop
        return self._fetch(start, stop)

    def _fetch(self, start: int, stop: int) -> bytes:
        return backend(self._url).read_range(self._url, start, stop, self._entry.version)


class ReadAhead(RangeReader):
    """For reading forwards in small steps. It holds one block, which ends at `until` or before."""

    def __init__(self, url: str, entry: Entry) -> None:
        super().__init__(url, entry)
        self.until = entry.size
        self._start, self._block = 0, b""
        self._block_bytes = REQUEST_BYTES if is_url(url) else _DISK_BYTES

    def _fetch(self, start: int, stop: int) -> bytes:
        if start < self._start or stop > self._start + len(self._block):
            self._start, self._block = start, b""  # so that two are never held
            ahead = min(start + self._block_bytes, self.until)
            self._block = super()._fetch(start, max(stop, ahead))
        return self._block[start - self._start : stop - self._start]
