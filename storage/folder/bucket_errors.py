"""From obstore's errors, which tell most things only in their text, to ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from obstore.exceptions import BaseError, InvalidPathError, NotSupportedError, PreconditionError

from storage.errors import AccessRefused, BadInput, StorageFault, Unavailable
from storage.folder.entry import Replaced
from storage.folder.redaction import without_secrets

TIMED_OUT = "<Code>RequestTimeout<"
_REFUSED = re.compile(r"status code: 40[13]|\(code: AccessDenied\)")
_ARCHIVED = "<Code>InvalidObjectState<"
_UNTRUSTED = "InvalidCertificate"
_BEYOND_END = "status code: 416"
_BAD_HEADER = "source: Header {"
_MAY_PASS = re.compile(r"status code: (408|429|5\d\d)")
_SILENT = re.compile("- HTTP error|response body")
_ADVICE = {
    _ARCHIVED: "it is archived; restore it first",
    "incorrectly configured region": "the bucket is in another region; set AWS_REGION",
    "<Code>AuthorizationHeaderMalformed<": "the region or the key is wrong; check AWS_REGION",
    "<Code>ExpiredToken<": "the credentials have expired; renew them",
    "<Code>RequestTimeTooSkewed<": "this machine's clock is wrong; set it",
    _UNTRUSTED: "its certificate is not trusted; set AWS_CA_BUNDLE",
}


@contextmanager
def explained(verb: str, url: str) -> Iterator[None]:
    """No error is chained, since obstore's own text can quote keys and signatures."""
    try:
        yield
    except PreconditionError:
        raise Replaced(url) from None
    except (BadInput, StorageFault):
        raise
    except (BaseError, OSError, ValueError) as error:
        raise _ours(error, verb, without_secrets(url)) from None


def _ours(error: Exception, verb: str, url: str) -> Exception:
    """Whether one file is to blame, which costs its row, or the store, which stops the run."""
    text, message = str(error), f"Cannot {verb} {url}: {cause(error)}"
    if isinstance(error, FileNotFoundError):
        is_missing = verb in ("read", "delete from") and "<Code>NoSuchBucket<" not in text
        return FileNotFoundError(f"{url} does not exist") if is_missing else StorageFault(message)
    if _BEYOND_END in text:
        return Replaced(url)
    if isinstance(error, InvalidPathError | NotSupportedError | ValueError) or _ARCHIVED in text:
        return BadInput(message)
    if verb == "read" and _BAD_HEADER in text:
        return BadInput(message)
    if _REFUSED.search(text):
        return AccessRefused(message)
    if answer := _MAY_PASS.search(text):
        return Unavailable(message, int(answer[1]))
    if TIMED_OUT in text:
        return Unavailable(message, 400)
    is_silent = _SILENT.search(text) and _UNTRUSTED not in text
    return Unavailable(message) if is_silent else StorageFault(message)


def cause(error: Exception) -> str:
    text = str(error)
    for sign, advice in _ADVICE.items():
        if sign in text:
            return advice
    code = re.search(r"<Code>(\w+)</Code>", text)
    if _REFUSED.search(text):
        return f"access was refused{f' ({code[1]})' if code else ''}; check the credentials"
    if answer := code or re.search(r"status code: (\d+[A-Za-z ]*)", text):
        return f"the store answered {answer[1]}"
    if key := re.search(r'invalid path: .*?Path "(.*?)"(?: contained|: Encountered)', text, re.S):
        return f"the key {key[1]!r} cannot be used; rename it, or name the others in a manifest"
    if _SILENT.search(text):
        reason = re.search(r'message: "([^"]+)"', text)
        return f"the store does not answer{f' ({reason[1]})' if reason else ''}"
    return without_secrets(text.partition("\n")[0])
