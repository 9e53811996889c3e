"""Paths and URLs as text.

What follows the bucket in a URL is the object's key as it is: `#`, `?` and `%` mean nothing there.
Only http and file URLs are percent-encoded.
"""

import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from storage.errors import BadInput

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


def is_url(location: str) -> bool:
    return _URL.match(location) is not None


def is_http(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def is_s3(location: str) -> bool:
    return location.startswith(("s3://", "s3a://"))


def absolute(location: str | Path, base: str | Path | None = None) -> str:
    """An absolute path or a URL. A relative path starts at the folder `base`, or else here."""
    text = str(location)
    if scheme := _URL.match(text):
        text = scheme[0].lower() + text[scheme.end() :]
        if not text.startswith("file://"):
            return text
        text = unquote(text.removeprefix("file://").removeprefix("localhost"))
    text = os.path.expanduser(text)  # noqa: PTH111 (Path raises on a name such as "~draft")
    if base is not None and not text.startswith("/"):
        root, path = split_root(absolute(base))
        return root + os.path.normpath(f"/{path}/{text}".replace("//", "/"))
    return os.path.abspath(text)  # noqa: PTH100 (Path.resolve would follow links)


def split_root(url: str) -> tuple[str, str]:
    """("s3://bucket", "a/b") from "s3://bucket/a/b", and ("", "a/b") from "/a/b"."""
    scheme = _URL.match(url)
    start = scheme.end() if scheme else 0
    host, _, path = url[start:].partition("/")
    return url[:start] + host, path


def inside(folder: str, name: str) -> str:
    """The location of `name` in `folder`, which it may not leave."""
    if "\0" in name or not {"", ".", ".."}.isdisjoint(name.split("/")):
        raise BadInput(f"{name!r} is not a name inside {folder}: use a plain relative path")
    return f"{folder.rstrip('/')}/{name}"


def without_secrets(url: str) -> str:
    """A URL that is fit for a message: an http URL loses its password and its query."""
    if not is_http(url):
        return url
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
