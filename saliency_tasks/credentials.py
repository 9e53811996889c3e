"""Keeping the credentials among a method's parameters out of what people share.

A credential is known by its parameter's name, such as `api_key`, or by its form, such as a URL
with a password. In its place a job file holds `${NAME}`, which stands for an environment variable.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import quote, quote_plus

# Matched against a name in snake case. `key` and `token` count only at its end, as `key_size` and
# `token_count` are ordinary settings.
_NAME = re.compile(
    r"secret|passw|passphrase|credential|authori[sz]ation|cookie|apikey|api_key|access_key"
    r"|(^|_)(auth|bearer)(_|$)|(key|token|signature|(^|_)(sig|sas|pass|pwd|pw|jwt|dsn))[_\d]*$"
)
_WORD_BREAK = re.compile(r"(?<=[a-z])(?=[A-Z])|[-. ]")
_FORM = re.compile(r"://[^/\s]*@|://\S*\?\S*=|\bBearer \S")
_IN_URL = re.compile(r"(?<=:)[^/:@\s]+(?=@)|(?<==)[^&#\s]+|(?<=Bearer )\S+")
_VARIABLE = re.compile(r"\$\{(\w+)\}")
_SHORTEST = 4  # shorter text would be found inside ordinary words


def is_credential(name: str, value: Any) -> bool:
    """Whether a parameter is a credential, or holds one at any depth."""
    return any(_secrets_in(name, value))


def placeholder(name: str, value: Any) -> str:
    """What a job file holds in place of a credential."""
    if isinstance(value, str) and _VARIABLE.fullmatch(value):
        return value
    return "${SALIENCY_" + re.sub(r"\W", "_", name).upper() + "}"


def with_credentials(method: str, params: Mapping[str, Any]) -> dict[str, Any]:
    """`params` with each `${NAME}` replaced by that environment variable."""
    filled = dict(params)
    for name, value in params.items():
        if isinstance(value, str) and (variable := _VARIABLE.fullmatch(value)):
            if variable[1] not in os.environ:
                raise ValueError(
                    f"{method} takes {name} from the environment, since a run's job.toml holds no "
                    f"credential: set {variable[1]}"
                )
            filled[name] = os.environ[variable[1]]
    return filled


def hide_credentials(text: str, params: Mapping[str, Any]) -> str:
    """`text` without the credentials among `params`, be they as given or as a URL spells them."""
    secrets = {secret for name in params for secret in _secrets_in(name, params[name])}
    spellings = {spell(secret) for secret in secrets for spell in (str, quote, quote_plus)}
    for spelling in sorted(spellings, key=len, reverse=True):
        if len(spelling) >= _SHORTEST:
            text = text.replace(spelling, "***")
    return text


def raise_if_revealing(error: BaseException, params: Mapping[str, Any]) -> None:
    """Raise a stand-in for an error that quotes a credential, as a refused request's often does."""
    if (text := hide_credentials(str(error), params)) != str(error):
        # An OSError stays one, so that the call is still tried again.
        kind = OSError if isinstance(error, OSError) else ValueError
        raise kind(text if type(error) is kind else f"{type(error).__name__}: {text}") from None


def _secrets_in(name: str, value: Any, *, is_named: bool = False) -> Iterator[str]:
    is_named = is_named or bool(_NAME.search(_WORD_BREAK.sub("_", name).lower()))
    if isinstance(value, str) and value.startswith(("{", "[")):
        with suppress(ValueError):
            value = json.loads(value)
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _secrets_in(str(key), item, is_named=is_named)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secrets_in(name, item, is_named=is_named)
    elif isinstance(value, str) and _FORM.search(value):
        yield from (value, *_IN_URL.findall(value))
    elif is_named and value is not None and str(value).lower() not in ("true", "false", "none"):
        yield str(value)
