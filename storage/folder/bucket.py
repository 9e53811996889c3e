"""Objects in S3, Google Cloud Storage or Azure, and files on the web, named by URLs."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO, cast

from obstore.exceptions import GenericError

from storage.errors import BadInput, StorageFault
from storage.folder.bucket_clients import connect
from storage.folder.bucket_errors import explained
from storage.folder.entry import Entry, Replaced
from storage.folder.locations import is_http, is_s3, split_root, without_secrets

_PAGE = 1000
_PAGE_ATTEMPTS = 4
_PART_BYTES = 8 << 20  # small, because each part must go up within the client's read time-out
_MOST_PARTS = 10_000  # S3's limit


def read(url: str) -> bytes:
    client, key = connect(url)
    with explained("read", url):
        return bytes(client.get(key).bytes())


def read_range(url: str, start: int, stop: int, version: str) -> bytes:
    client, key = connect(url)
    options: dict[str, Any] = {"range": (start, stop)}
    if (tag := version.partition(" ")[2]).startswith('"'):  # a weak tag never matches
        options["if_match"] = tag
    with explained("read", url):
        response = client.get(key, options=options)
        if _entry(key, response.meta).version != version:
            raise Replaced(url)
        return bytes(response.bytes())


def stat(url: str) -> Entry:
    if url.endswith("/") or not split_root(url)[1]:
        raise FileNotFoundError(f"{without_secrets(url)} is not a file")
    client, key = connect(url)
    name = without_secrets(url).rpartition("/")[2]
    try:
        with explained("read", url):
            return _entry(name, client.head(key))
    except (BadInput, FileNotFoundError):
        if not is_http(url):
            raise
    with explained("read", url):  # a signed link allows only GET, and so do some servers
        return _entry(name, client.get(key).meta)


def write(url: str, data: bytes | memoryview | Path) -> None:
    client, key = connect(url)
    size = data.stat().st_size if isinstance(data, Path) else len(data)
    part_bytes = max(_PART_BYTES, size // _MOST_PARTS + 1)
    with explained("write", url):
        client.put(key, data, chunk_size=part_bytes, max_concurrency=4)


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
        with suppress(FileNotFoundError), explained("delete from", folder):
            connect(folder)[0].delete(batch)


def walk(folder: str, skip: Callable[[str], bool]) -> Iterator[Entry]:
    if is_http(folder):
        raise BadInput(f"Cannot list {without_secrets(folder)}: name its files in a manifest")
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
            if not resumable or failures == _PAGE_ATTEMPTS or "response body" not in str(error):
                raise


def _entry(name: str, meta: Any) -> Entry:
    modified = meta["last_modified"].timestamp()
    # Whole seconds, because a listing gives a finer time than the object's own headers do.
    return Entry(name, meta["size"], modified, f"{int(modified)} {meta['e_tag']}")
