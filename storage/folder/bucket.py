"""Objects in S3, Google Cloud Storage or Azure, named by URLs."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO, TypeVar, cast

from obstore.exceptions import GenericError

from storage.errors import StorageFault, TooLarge
from storage.folder.bucket_clients import connect
from storage.folder.bucket_errors import TIMED_OUT, explained
from storage.folder.entry import Entry, Replaced
from storage.folder.locations import is_s3, split_root
from storage.folder.redaction import without_secrets
from storage.folder.retries import persistently

_PAGE = 1000
_PAGE_ATTEMPTS = 4
_PART_BYTES = 8 << 20  # small, because each part must go up within the client's read time-out
_MOST_PARTS = 10_000  # S3's limit

Result = TypeVar("Result")


def read(url: str, most_bytes: float) -> bytes:
    def request(client: Any, key: str) -> bytes | None:
        response = client.get(key)
        return bytes(response.bytes()) if response.meta["size"] <= most_bytes else None

    if (data := _send("read", url, request)) is None:
        raise TooLarge.of(url, most_bytes)
    return data


def read_range(url: str, start: int, stop: int, version: str) -> bytes:
    options: dict[str, Any] = {"range": (start, stop)}
    if (tag := version.partition(" ")[2]).startswith('"'):  # a weak tag never matches
        options["if_match"] = tag

    def request(client: Any, key: str) -> bytes:
        response = client.get(key, options=options)
        if version and _entry(key, response.meta).version != version:
            raise Replaced(url)
        return bytes(response.bytes())

    return _send("read", url, request)


def stat(url: str) -> Entry:
    if url.endswith("/") or not split_root(url)[1]:
        raise FileNotFoundError(f"{without_secrets(url)} is not a file")
    return _entry(url.rpartition("/")[2], _send("read", url, lambda client, key: client.head(key)))


def write(url: str, data: bytes | memoryview | Path) -> None:
    size = data.stat().st_size if isinstance(data, Path) else len(data)
    parts = {"chunk_size": max(_PART_BYTES, size // _MOST_PARTS + 1), "max_concurrency": 4}
    _send("write", url, lambda client, key: client.put(key, data, **parts))


@contextmanager
def writer(url: str) -> Iterator[BinaryIO]:
    """Spools to the local disk, so that a writer that fails or is killed leaves no upload open."""
    with NamedTemporaryFile(prefix=".", suffix=".partial") as spool:
        try:
            with Path(spool.name).open("wb") as file:
                yield cast(BinaryIO, file)
        except OSError as error:
            if error.errno is None:
                raise
            raise StorageFault(f"Cannot write {spool.name}: {error.strerror}") from error
        write(url, Path(spool.name))


def delete(folder: str, urls: Iterable[str]) -> None:
    keys = [split_root(url)[1] for url in urls]
    # Every store but S3 abandons a batch at its first missing object.
    for batch in [keys] if keys and is_s3(folder) else keys:
        with suppress(FileNotFoundError):
            _send("delete from", folder, partial(_delete, batch))


def _delete(batch: str | list[str], client: Any, _: str) -> None:
    client.delete(batch)


def walk(folder: str, skip: Callable[[str], bool]) -> Iterator[Entry]:
    client, prefix = connect(folder)
    start = len(prefix) + 1 if prefix else 0
    parent, skipped = "", False
    # S3's directory buckets list in no order, so there is no key to resume from.
    resumable = not split_root(folder)[0].endswith("--x-s3")
    with explained("list", folder):
        for meta in _objects(client, prefix, resumable=resumable):
            name = meta["path"][start:]
            if (current := name.rpartition("/")[0]) != parent:
                parent = current
                skipped = any(skip(name[: slash.start()]) for slash in re.finditer("/", name))
            if name and not skipped:
                yield _entry(name, meta)


def _send(verb: str, url: str, request: Callable[[Any, str], Result]) -> Result:
    """obstore retries most faults itself, but not S3's `400 RequestTimeout`."""
    client, key = connect(url)

    def attempt() -> Result:
        with explained(verb, url):
            return request(client, key)

    return persistently(attempt)


def _objects(client: Any, prefix: str, *, resumable: bool) -> Iterator[Any]:
    """obstore asks again for a page that does not come, but not for one that breaks off."""
    last, failures = None, 0
    while True:
        try:
            for page in client.list(prefix or None, offset=last, chunk_size=_PAGE):
                yield from page
                last, failures = page[-1]["path"], 0
            return
        except GenericError as error:
            failures += 1
            broke_off = "response body" in str(error) or TIMED_OUT in str(error)
            if not resumable or failures == _PAGE_ATTEMPTS or not broke_off:
                raise


def _entry(name: str, meta: Any) -> Entry:
    modified = meta["last_modified"].timestamp()
    tag = meta["e_tag"]
    # Azure quotes it in an object's headers, but not in a listing.
    if tag and not tag.endswith('"'):
        tag = f'"{tag}"'
    # Whole seconds, because a listing gives a finer time than the object's own headers do.
    return Entry(name, meta["size"], modified, f"{int(modified)} {tag}")
