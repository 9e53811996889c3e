"""Links without their passwords and signatures: the form in which they are shown and compared."""

import hashlib
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from urllib.parse import unquote

_CREDENTIALS = re.compile(
    r"""
    (?<=://) (?: [^/?\#\s:]*:[^/?\#\s]*@                       # user:password@
               | [^/\s:@\[]*:(?!\d+(?:[/?\#\s]|$))[^\s@]*@ )   # the same, with / ? or # unescaped
    | (?:(?<=http://)|(?<=https://)) [^/?\#\s]*@               # token@
    """,
    re.IGNORECASE | re.VERBOSE,
)
# A query ends before a member of a zip, or before the punctuation of a sentence around it.
_QUERY = re.compile(
    r"""((?:https?)?://(?:(?!://)[^?\n])*)\?([^\s"]+?)(?=!/|[:;,.)\]>']*(?:[\s"]|$))""",
    re.IGNORECASE,
)
_SIGNING = re.compile(
    r"""
    sig(?:n|ned|nature)?(?![a-z]) | token | secret | passw | passphrase | credential | hmac | jwt
    | expir | session | auth(?!or(?!iz)) | (?:api|access|app|private|subscription|license)[_.-]?key
    | ^x-(?:amz|goog|oss|ms)- | ^q-
    | ^(?:key|pwd|pass|policy|key-pair-id|keyname|googleaccessid|exp|md5|hdnts|hdnea|oh|oe)$
    """,
    re.IGNORECASE | re.VERBOSE,
)
_TOKEN = re.compile(r"[?&](?!x-(?:amz|goog|oss)-)[\w.-]*(?:token|key)=([^&#]*)", re.IGNORECASE)
# The rest of an Azure signature. Without `sig`, such short names may mean anything.
_AZURE = re.compile(r"s(?:v|s|rt|r|p|e|t|pr|ip|i|dd|es|k\w+|[au]+oid|cid)|rsc[cdelt]")
_PLAIN_NAME = re.compile(
    r"id|(?:image|img|photo|file|item|product|asset|version)[_-]?id|sku|name|file(?:name)?"
    r"|size|format|alt|export",
    re.IGNORECASE,
)
_PLAIN_VALUE = re.compile(r"\d{0,5}|true|false|~[0-9a-f]{12}")


def without_secrets(text: str) -> str:
    """A path, a URL or a message that is fit to share. A link signed anew gives the same text.

    URLs lose `user:password@` and the parameters that are known to sign them. Any parameter of
    a link may be a secret, so those not known to be harmless have their values replaced by a
    hash, which still tells two links apart.
    """
    if "://" not in text:
        return text
    if "@" in text:
        text = _CREDENTIALS.sub("", text)
    return _QUERY.sub(_public_query, text) if "?" in text else text


def tokens_of(link: str) -> str:
    """Those secrets of a link that may also say which file it is, as in `download?token=`."""
    return "&".join(_TOKEN.findall(link))


def short_hash(text: str) -> str:
    return f"~{hashlib.sha256(text.encode(errors='replace')).hexdigest()[:12]}"


def _public_query(link: re.Match[str]) -> str:
    address, (query, mark, fragment) = link[1], link[2].partition("#")
    pairs = [parameter.partition("=") for parameter in query.split("&")]
    is_azure = any(name == "sig" for name, _, _ in pairs)
    kept = [p for p in pairs if not (_signs(p[0]) or (is_azure and _AZURE.fullmatch(p[0])))]
    if address.lower().startswith(("http://", "https://")):
        kept = [_public_parameter(*pair) for pair in kept]
        fragment = _public_value(fragment)
    query = "&".join(map("".join, kept))
    return f"{address}{'?' * bool(kept)}{query}{mark}{fragment}"


@lru_cache(maxsize=256)
def _signs(name: str) -> bool:
    return _SIGNING.search(unquote(name)) is not None


def _public_parameter(name: str, equals: str, value: str) -> tuple[str, str, str]:
    if not equals:
        return _public_value(name), "", ""
    is_plain = _PLAIN_NAME.fullmatch(name) and not re.search(r"(?i)://|%3A%2F%2F", value)
    return name, equals, value if is_plain else _public_value(value)


def _public_value(value: str) -> str:
    return value if _PLAIN_VALUE.fullmatch(value) else short_hash(value)


def keep_private(location: str) -> str:
    """`without_secrets(location)`, from which this user's `with_secrets` gets the location back."""
    public = without_secrets(location)
    # Where the home folder cannot be written, the link has to be given again.
    with suppress(OSError, RuntimeError):
        if public != location:
            file = _private_file(public)
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with NamedTemporaryFile("w", encoding="utf-8", dir=file.parent, delete=False) as new:
                new.write(location)
            Path(new.name).replace(file)
        elif "://" in location:
            _private_file(public).unlink()
    return public


def with_secrets(public: str) -> str:
    """The location that `keep_private` last turned into this one, or else this one."""
    with suppress(OSError, RuntimeError):
        if "://" in public:
            return _private_file(public).read_text(encoding="utf-8")
    return public


def state_folder() -> Path:
    """For what is the user's alone, such as passwords."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "saliency")


def _private_file(public: str) -> Path:
    return state_folder() / "links" / hashlib.sha256(public.encode()).hexdigest()
