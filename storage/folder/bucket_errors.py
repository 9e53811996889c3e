"""From obstore's errors, which tell most things only in their text, to ours."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from obstore.exceptions import BaseError, InvalidPathError, NotSupportedError, PreconditionError

from storage.errors import AccessRefused, BadInput, StorageFault
from storage.folder.entry import Replaced
from storage.folder.locations import is_http, without_secrets

_REFUSED = re.compile(r"status code: 40[13]|\(code: AccessDenied\)")
_ARCHIVED = "<Code>InvalidObjectState<"
_DEAD_LINK = re.compile(r"status code: 4(?!08|29)|source: Header \{")  # 408 and 429 may pass
_ADVICE = {
    _ARCHIVED: "it is archived; restore it first",
    "incorrectly configured region": "the bucket is in another region; set AWS_REGION",
    "<Code>AuthorizationHeaderMalformed<": "the region or the key is wrong; check AWS_REGION",
    "<Code>ExpiredToken<": "the credentials have expired; renew them",
    "<Code>RequestTimeTooSkewed<": "this machine's clock is wrong; set it",
    "MissingContentLength": "the server does not give its size; download it first",
    "Range request not supported": "the server cannot send a part of it; download it first",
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
        kind, shown = _kind(error, verb, url), without_secrets(url)
        if kind is FileNotFoundError:
            raise kind(f"{shown} does not exist") from None
        raise kind(f"Cannot {verb} {shown}: {cause(error)}") from None


def _kind(error: Exception, verb: str, url: str) -> type[Exception]:
    """Whether one file is to blame, which costs its row, or the store, which stops the run."""
    text = str(error)
    if isinstance(error, FileNotFoundError):
        is_missing = verb in ("read", "delete from") and "<Code>NoSuchBucket<" not in text
        return FileNotFoundError if is_missing else StorageFault
    if isinstance(error, InvalidPathError | NotSupportedError | ValueError) or _ARCHIVED in text:
        return BadInput
    if verb == "read" and is_http(url) and _DEAD_LINK.search(text):
        return BadInput
    return AccessRefused if _REFUSED.search(text) else StorageFault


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
    if "- HTTP error" in text or "response body" in text:
        reason = re.search(r'message: "([^"]+)"', text)
        return f"the store does not answer{f' ({reason[1]})' if reason else ''}"
    return re.sub(r"https?://\S+", lambda url: without_secrets(url[0]), text.partition("\n")[0])
