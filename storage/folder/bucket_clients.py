"""obstore's clients, with their credentials, time-outs and retries."""

import os
from datetime import timedelta
from functools import lru_cache
from pathlib import Path
from threading import Lock
from typing import Any

from obstore.exceptions import BaseError
from obstore.store import from_url

from storage.errors import BadInput, StorageFault
from storage.folder.bucket_errors import cause
from storage.folder.locations import is_s3, split_root
from storage.folder.redaction import without_secrets
from storage.folder.retries import longest_pause, patience

Environment = tuple[tuple[str, str], ...]

_SETTINGS = ("AWS_", "GOOGLE_", "AZURE_", "HOME")
_S3_IDENTITIES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_WEB_IDENTITY_TOKEN_FILE",
    "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",
    "AWS_CONTAINER_CREDENTIALS_FULL_URI",
    "AWS_SKIP_SIGNATURE",
)
_PROFILE_FILES = {
    "AWS_CONFIG_FILE": "~/.aws/config",
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
}
# boto3 renews credentials from 15 minutes before their end, and obstore asks again within this.
_CREDENTIALS_KEPT = timedelta(minutes=10)
# A download may take long while it keeps moving. An upload has only the read time-out.
_TIMEOUTS = {"timeout": "10m", "read_timeout": "30s"}
_lock = Lock()  # so that only one thread runs a profile's credential process


def connect(url: str) -> tuple[Any, str]:
    """The client for a URL, and the key to ask it for."""
    root, key = split_root(url)
    environment = tuple((k, os.environ[k]) for k in os.environ if k.startswith(_SETTINGS))
    with _lock:
        return _client(root, environment, patience()), key


@lru_cache(maxsize=64)
def _client(root: str, environment: Environment, seconds: float) -> Any:
    """One client per bucket, made afresh under other settings."""
    settings, options = _s3_settings(environment) if is_s3(root) else ({}, {})
    endpoint = dict(environment).get("AZURE_STORAGE_ENDPOINT", "")
    if root.startswith("az://") and endpoint.startswith("http://"):
        options = {"allow_http": True}
    retries: Any = {
        "max_retries": 1000 if seconds else 0,
        "retry_timeout": timedelta(seconds=seconds),
        "backoff": {"max_backoff": timedelta(seconds=longest_pause(seconds))},
    }
    client_options: Any = _TIMEOUTS | options
    try:
        return from_url(root, client_options=client_options, retry_config=retries, **settings)
    except (BaseError, ValueError) as error:
        raise BadInput(f"Cannot open {without_secrets(root)}: {cause(error)}") from None


@lru_cache(maxsize=8)
def _s3_settings(environment: Environment) -> tuple[dict[str, Any], dict[str, Any]]:
    """What obstore does not find by itself: settings for the store, and for its HTTP client."""
    variables = dict(environment)
    has_identity = not variables.keys().isdisjoint(_S3_IDENTITIES)
    files = [Path(variables.get(name, path)).expanduser() for name, path in _PROFILE_FILES.items()]
    settings: dict[str, Any] = {}
    if variables.get("AWS_PROFILE") or any(map(os.path.isfile, files)):
        settings = _from_profile(variables, needs_identity=not has_identity)
    # obstore does not know this standard variable, and would ask the metadata service.
    no_metadata = variables.get("AWS_EC2_METADATA_DISABLED", "").lower() == "true"
    if no_metadata and not has_identity and "credential_provider" not in settings:
        raise StorageFault(
            "No credentials for S3: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        )
    options: dict[str, Any] = {}
    endpoints = [value for name, value in environment if name.startswith("AWS_ENDPOINT")]
    if any(url.startswith("http://") for url in [*endpoints, settings.get("endpoint", "")]):
        options["allow_http"] = True
    if bundle := settings.pop("ca_bundle", None) or variables.get("AWS_CA_BUNDLE"):
        try:
            options["root_certificate"] = Path(bundle).expanduser().read_bytes()
        except OSError as error:
            raise StorageFault(f"Cannot read the CA bundle {bundle}: {error.strerror}") from None
    return settings, options


def _from_profile(variables: dict[str, str], *, needs_identity: bool) -> dict[str, Any]:
    """Variables win over the profile, as in AWS's own tools."""
    from boto3 import Session  # only users of profiles pay for these imports
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from botocore.session import get_session
    from obstore.auth.boto3 import Boto3CredentialProvider

    try:
        session = get_session()
        settings = {"ca_bundle": session.get_config_variable("ca_bundle")}
        if "AWS_REGION" not in variables:
            settings["region"] = session.get_config_variable("region")
        if not any(name.startswith("AWS_ENDPOINT") for name in variables):
            client = Session(botocore_session=session).client(
                "s3", config=Config(signature_version=UNSIGNED)
            )
            if ".amazonaws.com" not in (endpoint := client.meta.endpoint_url):
                settings["endpoint"] = endpoint
        if needs_identity and (credentials := session.get_credentials()):
            credentials.get_frozen_credentials()  # an expired sign-in shows here, with its advice
            provider = Boto3CredentialProvider(session, ttl=_CREDENTIALS_KEPT)
            settings["credential_provider"] = provider
    except (BotoCoreError, ClientError) as error:
        raise StorageFault(f"Cannot use the AWS profile: {error}") from None
    return {name: value for name, value in settings.items() if value}
