"""Paths and URLs as text.

What follows the bucket in a URL is the object's key as it is: `#`, `?` and `%` mean nothing there.
Only http and file URLs are percent-encoded.
"""

import os
import posixpath
import re
from pathlib import Path
from urllib.parse import unquote

from storage.errors import BadInput
from storage.folder.redaction import short_hash, without_secrets

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")
_AFTER_PATH = re.compile(r"[?#].*?(?=!/|$)")  # up to the name of a member of a zip
_READABLE_QUERY = re.compile(r"[\w=&~-]{1,48}", re.ASCII)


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
        if is_http(text):  # with no spaces in it, the end of a query shows in any message
            return _AFTER_PATH.sub(lambda query: query[0].replace(" ", "%20"), text)
        if not text.startswith("file://"):
            return text
        text = unquote(text.removeprefix("file://").removeprefix("localhost"))
    text = os.path.expanduser(text)  # noqa: PTH111 (Path raises on a name such as "~draft")
    if base is not None and not text.startswith("/"):
        root, path = split_root(absolute(base))
        text, mark, query = text.partition("?") if is_http(root) else (text, "", "")
        return root + os.path.normpath(f"/{path}/{text}".replace("//", "/")) + mark + query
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


def without_query(url: str) -> str:
    """A link's bare address, from which to take a name or an extension. Others stay as they are."""
    return _AFTER_PATH.sub("", without_secrets(url)) if is_http(url) else url


def split_name(url: str) -> tuple[str, str]:
    """("a/b/", "c.jpg") from "a/b/c.jpg". A link's query is in the name, with any slashes in it."""
    has_query = "?" in url and is_http(url) and "!/" not in url
    cut = url.rfind("/", 0, url.index("?") if has_query else None) + 1
    return url[:cut], url[cut:]


def file_name(folder: str, file: str) -> str:
    """A name to write under: "photo~id=7.jpg" for a link to "photo.jpg?id=7&sig=..."."""
    query = ""
    if is_http(folder) and "!/" not in folder:
        file, *rest = re.split("[?#]", split_name(without_secrets(folder + file))[1], maxsplit=1)
        file, query = re.sub(r"[/\0]", "_", unquote(file)), "".join(rest).lstrip("~")
    name = "_" if file in ("", ".", "..") else file
    if not query:
        return name
    is_readable = _READABLE_QUERY.fullmatch(query)
    return tagged(name, f"~{query.replace('&', ',')}" if is_readable else short_hash(query))


def tagged(name: str, tag: str) -> str:
    stem, extension = posixpath.splitext(name)
    return stem + tag + extension


def server_of(url: str) -> str:
    """ "https://host:port" or "s3://bucket", and "" for a path."""
    return split_root(without_query(url))[0]
