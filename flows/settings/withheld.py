"""Keeping the secrets of links and of SLURM lines out of the settings that a run writes down."""

import re
from collections.abc import Callable
from typing import Any

from flows.errors import BadSettings
from saliency_tasks.credentials import is_credential
from storage.folder.redaction import keep_private, with_secrets

WITHHELD = "withheld"  # the key that lists the values from which something was left out

_ASSIGNMENT = re.compile(r"""([\w-]+)=("[^"]*"|'[^']*'|[^\s,;]+)""")


def withhold(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings that are fit to share."""
    withheld: dict[str, None] = {}

    def public(text: str, key: str) -> str:
        shown = keep_private(text)
        if key in ("prologue", "directives"):
            shown = _ASSIGNMENT.sub(_public_assignment, shown)
        if shown != text:
            withheld[shown] = None
        return shown

    shared = _each_text(settings, public)
    return {WITHHELD: list(withheld), **shared} if withheld else shared


def restore(settings: dict[str, Any], file: str, *, strictly: bool) -> dict[str, Any]:
    """With the links that this user's runs kept. A job cannot run with less, but can be read."""
    withheld = settings.get(WITHHELD, [])

    def whole(text: str, key: str) -> str:
        if text not in withheld:
            return text
        if (found := with_secrets(text)) == text and strictly:
            raise BadSettings(
                f"{file}: {key}: a password, key or signature was left out of {text!r} when this "
                "file was written: put the whole value in its place"
            )
        return found

    return _each_text({key: settings[key] for key in settings if key != WITHHELD}, whole)


def _public_assignment(assignment: re.Match[str]) -> str:
    name, value = assignment.groups()
    is_literal = not value.lstrip('"').startswith("$")
    return f"{name}=***" if is_literal and is_credential(name, "any") else assignment[0]


def _each_text(value: Any, change: Callable[[str, str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _each_text(item, change, name) for name, item in value.items()}
    if isinstance(value, list | tuple):
        return [_each_text(item, change, key) for item in value]
    return change(value, key) if isinstance(value, str) else value
