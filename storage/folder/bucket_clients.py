"""obstore's clients, with their credentials, time-outs and retries."""

import os
import re
from datetime import timedelta
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

from obstore.exceptions import BaseError
from obstore.store import HTTPStore, from_url

from storage.errors import BadInput, StorageFault
from storage.folder.bucket_errors import cause
from storage.folder.locations import is_http, is_s3, split_root, without_secrets

RETRY_VARIABLE = "SALIENCY_RETRY_SECONDS"
_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_", RETRY_VARIABLE)
_S3_IDENTITIES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
_PLAIN_PATH = re.compile(r"(?:/(?:[\w.~ -]|%20)+)+")
# A download may take long while it keeps moving. An upload has only the read time-out.
_TIMEOUTS = {"timeout": "10m", "read_timeout": "30s"}


def connect(url: str) -> tuple[Any, str]:
    """The client for a URL, and the key to ask it for."""
    root, key = split_root(url)
    if is_http(url):
        # obstore encodes a key in its own way, so any other address has a client to itself.
        root, key = (root, unquote(key)) if _PLAIN_PATH.fullmatch(f"/{key}") else (url, "")
    environment = tuple((k, os.environ[k]) for k in os.environ if k.startswith(_SETTINGS))
    return _client(root, environment), key


@lru_cache(maxsize=64)
def _client(root: str, environment: tuple[tuple[str, str], ...]) -> Any:
    """One client per bucket, made afresh under other settings."""
    settings = dict(environment)
    endpoints = [root]
    if is_s3(root):
        _require_credentials(root, settings)
        endpoints = [value for name, value in environment if name.startswith("AWS_ENDPOINT")]
    options: Any = _TIMEOUTS
    if any(endpoint.startswith("http://") for endpoint in endpoints):
        options = options | {"allow_http": True}
    retries = _retries(settings)
    # `from_url` would take a web address at Amazon or Azure for a bucket, and seek credentials.
    open_store: Any = HTTPStore.from_url if is_http(root) else from_url
    try:
        return open_store(root, client_options=options, retry_config=retries)
    except (BaseError, ValueError) as error:
        raise BadInput(f"Cannot open {without_secrets(root)}: {cause(error)}") from None


def _require_credentials(root: str, settings: dict[str, str]) -> None:
    """obstore does not know this standard variable, and would ask the metadata service."""
    no_metadata = settings.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    if no_metadata and settings.keys().isdisjoint(_S3_IDENTITIES):
        raise StorageFault(
            f"No credentials for {root}: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )


def _retries(settings: dict[str, str]) -> dict[str, Any]:
    """Time ends the retries, rather than their number."""
    try:
        patience = timedelta(seconds=abs(float(settings.get(RETRY_VARIABLE, 60))))
    except (ValueError, OverflowError):
        raise BadInput(f"Set {RETRY_VARIABLE} to a number of seconds") from None
    return {
        "max_retries": 1000,
        "retry_timeout": patience,
        "backoff": {"max_backoff": max(patience / 12, timedelta(seconds=0.2))},
    }
