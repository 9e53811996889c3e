"""Settings as people type them: keys, paths, names, lists and light levels."""

import os
import re
from collections.abc import Collection, Iterable, Mapping
from decimal import Decimal, InvalidOperation
from difflib import get_close_matches
from math import isfinite
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    ValidationInfo,
    model_validator,
)

from storage.folder import absolute

PATH_HINT = "write paths with / or in 'single quotes'"
MOST_LEVELS = 1000


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _read_keys(cls, given: Any) -> Any:
        refuse_unknown_keys(given, cls.model_fields)
        return given


def refuse_unknown_keys(given: Any, keys: Collection[str]) -> None:
    for key in given if isinstance(given, Mapping) else ():
        if key not in keys:
            close = get_close_matches(key.lower(), keys, 1, 0.5)
            hint = f"did you mean {close[0]!r}?" if close else f"use {', '.join(keys)}"
            raise ValueError(f"unknown key {key!r}: {hint}")


def base_folder(info: ValidationInfo, kind: str = "base") -> str:
    """Where relative paths start. Those of the kind "data" may have a start of their own."""
    context = info.context or {}
    return context.get(kind) or context.get("base") or absolute(".")


def location(value: object, info: ValidationInfo, kind: str = "base") -> object:
    if isinstance(value, str) and not value.strip():
        raise ValueError("the path is empty")
    if not isinstance(value, str | os.PathLike):
        return value
    return absolute(with_slashes(os.fspath(value), info), base_folder(info, kind))


def with_slashes(path: str, info: ValidationInfo) -> str:
    """Job files written on Windows part folders with backslashes."""
    if not (info.context or {}).get("from_file"):
        return path
    if re.search(r"[\0-\x1f]", path):
        raise ValueError(f"the backslashes in {path!r} are TOML escapes: {PATH_HINT}")
    return path.replace("\\", "/")


def _plain_name(name: str) -> str:
    if not name.strip(". ") or re.search(r"[/\\\0-\x1f]", name):
        raise ValueError(f"{name!r} cannot name a folder: leave out slashes")
    return name


def one_or_more(value: object) -> object:
    return [value] if isinstance(value, str | Mapping | os.PathLike) or callable(value) else value


def parse_levels(levels: object) -> list[float]:
    """Numbers and inclusive `start:stop:step` ranges, in the order given and each once."""
    if isinstance(levels, str):
        parts: Iterable[object] = levels.strip().rstrip(",").split(",")
    else:
        parts = levels if isinstance(levels, Iterable) else [levels]
    numbers = [level for part in parts for level in _expand(str(part))]
    if len(numbers) > MOST_LEVELS:
        raise ValueError(f"there are {len(numbers)} levels: use {MOST_LEVELS} at most")
    return list(dict.fromkeys(numbers))


def _expand(text: str) -> list[float]:
    try:
        numbers = [Decimal(part) for part in text.split(":")]  # so that 0.1 + 0.2 is 0.3
    except InvalidOperation:
        numbers = []
    if len(numbers) not in (1, 3) or not all(n.is_finite() and isfinite(n) for n in numbers):
        raise ValueError(f"cannot read {text!r}: give levels as 0.5,1,1.5 or as 0.1:2.0:0.1")
    if len(numbers) == 1:
        return [float(numbers[0])]
    start, stop, step = numbers
    if step <= 0 or stop < start:
        raise ValueError(f"{text!r} is not start:stop:step, going up by a positive step")
    if stop - start >= MOST_LEVELS * step:
        raise ValueError(f"{text!r} has more than {MOST_LEVELS} levels: use a larger step")
    return [float(start + n * step) for n in range(int((stop - start) / step) + 1)]


Location = Annotated[str, BeforeValidator(lambda value, info: location(value, info))]
DataLocation = Annotated[str, BeforeValidator(lambda value, info: location(value, info, "data"))]
Name = Annotated[str, AfterValidator(_plain_name)]
Levels = Annotated[list[float], BeforeValidator(parse_levels)]
