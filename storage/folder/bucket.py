"""Objects in S3, Google Cloud Storage or Azure, and files behind http, named by URLs."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, BinaryIO, cast
from urllib.parse import unquote, urlsplit

from obstore import exceptions
from obstore.store import from_url

from storage.errors import BadInput, StorageFault
from storage.folder.entry import Entry, Replaced
from storage.folder.locations import is_http, split_root, without_secrets

RETRY_VARIABLE = "SALIENCY_RETRY_SECONDS"
_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_", RETRY_VARIABLE)
_S3_IDENTITIES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
_PAGE = 1000
_PART_BYTES = 32 << 20


def read(url: str) -> bytes:
    with _request("read", url) as (client, key):
        return bytes(client.get(key).bytes())


def read_range(url: str, start: int, stop: int, version: str) -> bytes:
    options: dict[str, Any] = {"range": (start, stop)}
    if (tag := version.partition(" ")[2]).startswith('"'):  # a weak tag never matches
        options["if_match"] = tag
    with _request("read", url) as (client, key):
        response = client.get(key, options=options)
        if _entry(key, response.meta).version != version:
            raise Replaced(url)
        return bytes(response.bytes())


def stat(url: str) -> Entry:
    with _request("read", url) as (client, key):
        if not key or key.endswith("/"):
            raise FileNotFoundError(url)
        return _entry(key.rpartition("/")[2], client.head(key))


def write(url: str, data: bytes | memoryview | Path) -> None:
    with _request("write", url) as (client, key):
        client.put(key, data, chunk_size=_PART_BYTES, max_concurrency=4)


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
    if folder.startswith(("s3://", "s3a://")):
        batches = [keys[start : start + _PAGE] for start in range(0, len(keys), _PAGE)]
    else:  # the other stores abandon a batch at its first missing object
        batches = [[key] for key in keys]
    for batch in batches:
        with suppress(FileNotFoundError), _request("delete from", folder) as (client, _):
            client.delete(batch)


def walk(folder: str, skip: Callable[[str], bool]) -> Iterator[Entry]:
    if is_http(folder):
        raise BadInput(f"Cannot list {without_secrets(folder)}: name its files in a manifest")
    with _request("list", folder) as (client, prefix):
        start = len(prefix) + 1 if prefix else 0
        parent, skipped = "", False
        for page in client.list(prefix or None, chunk_size=_PAGE):
            for meta in page:
                name = meta["path"][start:]
                if (current := name.rpartition("/")[0]) != parent:
                    parent = current
                    skipped = any(skip(name[: slash.start()]) for slash in re.finditer("/", name))
                if name and not skipped:
                    yield _entry(name, meta)


def _entry(name: str, meta: Any) -> Entry:
    modified = meta["last_modified"].timestamp()
    # Whole seconds, because a listing gives a finer time than the object's own headers do.
    return Entry(name, meta["size"], modified, f"{int(modified)} {meta['e_tag']}")


@lru_cache(maxsize=64)
def _client(root: str, process: int, environment: tuple[tuple[str, str], ...]) -> Any:
    """One client per bucket, made afresh in a new process or under other settings."""
    settings = dict(environment)
    try:
        patience = timedelta(seconds=abs(float(settings.get(RETRY_VARIABLE, 60))))
    except (ValueError, OverflowError):
        raise BadInput(f"Set {RETRY_VARIABLE} to a number of seconds") from None
    plain = root.startswith("http://")
    if root.startswith(("s3://", "s3a://")):
        plain = any(
            name.startswith("AWS_ENDPOINT") and value.startswith("http://")
            for name, value in environment
        )
        # obstore does not know this standard variable, and would ask the metadata service.
        no_metadata = settings.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
        if no_metadata and settings.keys().isdisjoint(_S3_IDENTITIES):
            raise StorageFault(
                f"No credentials for {root}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
            )
    # A large transfer may take long, as long as it keeps moving.
    options: Any = {"timeout": "10m", "read_timeout": "30s"}
    try:
        return from_url(
            root,
            client_options=options | {"allow_http": True} if plain else options,
            retry_config={
                "max_retries": 1000,
                "retry_timeout": patience,
                "backoff": {"max_backoff": max(patience / 12, timedelta(seconds=0.2))},
            },
        )
    except (exceptions.BaseError, ValueError) as error:
        raise BadInput(f"Cannot open {without_secrets(root)}: {_cause(error)}") from None


@contextmanager
def _request(verb: str, url: str) -> Iterator[tuple[Any, str]]:
    """The client and the key for a URL, with obstore's errors turned into ours."""
    root, key = split_root(url)
    if is_http(url):
        parts = urlsplit(url)
        root, key = root + (f"/?{parts.query}" if parts.query else ""), unquote(parts.path[1:])
    environment = tuple((k, os.environ[k]) for k in os.environ if k.startswith(_SETTINGS))
    client = _client(root, os.getpid(), environment)
    # No error is chained: obstore's own text can quote keys and signatures.
    try:
        yield client, key
    except exceptions.PreconditionError:
        raise Replaced(url) from None
    except (exceptions.InvalidPathError, ValueError) as error:
        raise BadInput(f"Cannot {verb} {without_secrets(url)}: {_cause(error)}") from None
    except (exceptions.BaseError, OSError) as error:
        missing = isinstance(error, FileNotFoundError | exceptions.NotFoundError)
        if missing and verb in ("read", "delete from") and "NoSuchBucket" not in str(error):
            raise FileNotFoundError(f"{without_secrets(url)} does not exist") from None
        raise StorageFault(f"Cannot {verb} {without_secrets(url)}: {_cause(error)}") from None


def _cause(error: Exception) -> str:
    text = str(error)
    code = re.search(r"<Code>(\w+)</Code>", text)
    if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError) or (
        re.search(r"status code: 40[13]", text)
    ):
        return f"access was refused{f' ({code[1]})' if code else ''}; check the credentials"
    if code:
        return f"the store answered {code[1]}"
    if status := re.search(r"status code: (\d+[A-Za-z ]*)", text):
        return f"the store answered {status[1]}"
    if "HTTP error" in text:
        reason = re.search(r'message: "([^"]+)"', text)
        return f"the store does not answer{f' ({reason[1]})' if reason else ''}"
    return re.sub(r"https?://\S+", lambda url: without_secrets(url[0]), text.partition("\n")[0])
