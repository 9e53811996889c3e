"""Files on web servers, which can be read but not listed or written."""

import logging
import socket
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from email.utils import mktime_tz, parsedate_tz
from functools import cache, partial
from typing import BinaryIO, TypeVar

import httpx

from storage.errors import BadInput, StorageFault, TooLarge, Unavailable
from storage.folder.entry import Entry, Replaced
from storage.folder.locations import without_query
from storage.folder.redaction import without_secrets
from storage.folder.retries import persistently

_MISSING, _PARTIAL = 404, 206
_MAY_PASS = {408, 429, *range(500, 600)} - {501, 505}

Result = TypeVar("Result")


def read(url: str, most_bytes: float) -> bytes:
    body = partial(_body, url, most_bytes=most_bytes)
    return persistently(partial(_attempt, "GET", url, body))


def read_range(url: str, start: int, stop: int, version: str) -> bytes:
    def part(response: httpx.Response) -> bytes:
        if version and _version(response) != version:
            raise Replaced(without_secrets(url))
        if response.status_code != _PARTIAL:
            raise BadInput(_cannot(url, "the server cannot send a part of it; download it first"))
        return _body(url, response, stop - start)

    return persistently(partial(_attempt, "GET", url, part, {"Range": f"bytes={start}-{stop - 1}"}))


def stat(url: str) -> Entry:
    """The size is 0 where the server does not give it."""

    def entry(response: httpx.Response) -> Entry:
        name = without_query(url).rpartition("/")[2]
        modified = _time(response.headers.get("Last-Modified", ""))
        return Entry(name, _size(response), modified, _version(response))

    def attempt() -> Entry:
        try:
            return _attempt("HEAD", url, entry)
        except Unavailable as error:
            if error.is_busy or not error.status:
                raise
        except (BadInput, FileNotFoundError):
            pass
        return _attempt("GET", url, entry)  # a signed link allows only GET, and so do some servers

    return persistently(attempt)


def write(url: str, data: bytes | memoryview) -> None:
    raise _read_only(url)


def writer(url: str) -> AbstractContextManager[BinaryIO]:
    raise _read_only(url)


def delete(folder: str, urls: Iterable[str]) -> None:
    raise _read_only(folder)


def walk(folder: str, skip: Callable[[str], bool]) -> Iterator[Entry]:
    raise BadInput(f"Cannot list {without_secrets(folder)}: name its files in a manifest")


def _read_only(url: str) -> BadInput:
    return BadInput(f"Cannot write {without_secrets(url)}: give a folder or a bucket")


@cache
def _client() -> httpx.Client:
    logging.getLogger("httpx").addFilter(_redact)  # it logs every URL whole
    return httpx.Client(
        verify=ssl.create_default_context(),  # the system's authorities, a company's own included
        follow_redirects=True,
        timeout=httpx.Timeout(30, connect=5),
        headers={"Accept-Encoding": "identity"},  # or sizes and ranges would not be the file's
    )


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = without_secrets(record.getMessage()), ()
    return True


def _attempt(
    method: str,
    url: str,
    use: Callable[[httpx.Response], Result],
    headers: dict[str, str] | None = None,
) -> Result:
    """No error is chained, since httpx's own text can quote the link."""
    try:
        with _client().stream(method, url, headers=headers) as response:
            if method == "HEAD":
                response.read()  # or httpx would close the connection in place of reusing it
            if not response.is_success:
                raise _refusal(url, response)
            return use(response)
    except httpx.TooManyRedirects:
        raise BadInput(_cannot(url, "it redirects in a loop")) from None
    except (httpx.InvalidURL, httpx.UnsupportedProtocol, httpx.LocalProtocolError, UnicodeError):
        raise BadInput(_cannot(url, "it is not a valid address, or redirects to none")) from None
    except httpx.DecodingError:
        raise BadInput(_cannot(url, "the server's answer is damaged")) from None
    except httpx.TransportError as error:
        raise _silence(url, error) from None


def _refusal(url: str, response: httpx.Response) -> Exception:
    status = response.status_code
    if status == _MISSING:
        return FileNotFoundError(f"{without_secrets(url)} does not exist")
    answer = f"the server answered {status} {httpx.codes.get_reason_phrase(status)}".strip()
    if status in _MAY_PASS:
        return Unavailable(_cannot(url, answer), status, _retry_after(response))
    advice = "; check its password, or sign it anew" if status in (401, 403) else ""
    return BadInput(_cannot(url, answer + advice))


def _silence(url: str, error: httpx.TransportError) -> StorageFault:
    """An unknown name or a bad certificate will not mend within the retries."""
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = f"its certificate is not trusted ({cause.verify_message}); see SSL_CERT_FILE"
            return StorageFault(_cannot(url, reason))
        if isinstance(cause, socket.gaierror) and cause.errno == socket.EAI_NONAME:
            return StorageFault(_cannot(url, "there is no server of that name"))
        cause = cause.__cause__ or cause.__context__
    return Unavailable(_cannot(url, f"the server does not answer ({type(error).__name__})"))


def _cannot(url: str, reason: str) -> str:
    return f"Cannot read {without_secrets(url)}: {reason}"


def _body(url: str, response: httpx.Response, most_bytes: float) -> bytes:
    chunks, size = [], 0
    if _size(response) <= most_bytes:
        for chunk in response.iter_bytes():
            chunks.append(chunk)
            if (size := size + len(chunk)) > most_bytes:
                break
        else:
            return b"".join(chunks)
    raise TooLarge.of(without_secrets(url), most_bytes)


def _size(response: httpx.Response) -> int:
    with suppress(ValueError):
        return int(response.headers.get("Content-Length", 0))
    return 0


def _version(response: httpx.Response) -> str:
    return " ".join(response.headers.get(name, "") for name in ("Last-Modified", "ETag")).strip()


def _retry_after(response: httpx.Response) -> float:
    """Seconds, which the header gives as a number or as a date."""
    header = response.headers.get("Retry-After", "")
    return float(header) if header.isdecimal() else max(0, _time(header) - time.time())


def _time(date: str) -> float:
    with suppress(ValueError, OverflowError):
        return mktime_tz(parts) if (parts := parsedate_tz(date)) else 0
    return 0
