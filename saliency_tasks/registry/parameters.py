"""A method's parameters, checked against the annotations of its builder."""

import json
from collections.abc import Callable, Collection, Container, Iterable, Iterator, Mapping
from difflib import get_close_matches
from enum import Enum
from functools import cache
from inspect import signature
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, get_type_hints

from saliency_tasks.credentials import with_credentials
from saliency_tasks.registry.text import redact_params

if TYPE_CHECKING:
    from pydantic import TypeAdapter

_WORDS = {"none": None, "true": True, "false": False}
# Errors about a value's whole type. An error about one of its items is more useful to show.
_WRONG_FORM = {"tuple_type", "list_type", "none_required"}


def suggestion(word: str, choices: Iterable[str]) -> str:
    """A question that offers the closest of `choices`, or nothing if none is close."""
    matches = get_close_matches(word.lower(), list(choices), n=1)
    return f": did you mean {matches[0]!r}?" if matches else ""


def refuse_unknown(method: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            hint, listing = suggestion(name, known), ", ".join(known) or "none"
            raise ValueError(f"{method} has no parameter {name!r}{hint} (it takes {listing})")


def from_text(text: str) -> Any:
    """The number, boolean or None that `text` spells, or else `text`."""
    try:
        return json.loads(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)


def defaults_of(function: Callable[..., Any]) -> dict[str, Any]:
    """The default of each option of a builder or model; `...` where it has none."""
    return {
        name: default.value if isinstance(default, Enum) else default
        for name, default in _options(function).items()
    }


def checked(
    method: str, builder: Callable[..., Any], given: Mapping[str, Any], fixed: Container[str] = ()
) -> dict[str, Any]:
    """`given` in the types that `builder` declares, less what equals a default.

    So "50", 50 and 50.0 lead to one recipe. The options in `fixed` may not be given.
    """
    options = {name: value for name, value in _options(builder).items() if name not in fixed}
    refuse_unknown(method, given, options)
    for name, default in options.items():
        if default is ... and name not in given:
            raise ValueError(f"{method} needs the parameter {name!r}, as in {method}:{name}=...")
    given = with_credentials(method, given)
    values = {name: _converted(method, builder, name, value) for name, value in given.items()}
    return {name: value for name, value in values.items() if value != options[name]}


@cache
def _options(function: Callable[..., Any]) -> dict[str, Any]:
    return {
        option.name: ... if option.default is option.empty else option.default
        for option in list(signature(function).parameters.values())[1:]
        if option.kind in (option.KEYWORD_ONLY, option.POSITIONAL_OR_KEYWORD)
    }


@cache
def _adapter(builder: Callable[..., Any], name: str) -> "TypeAdapter[Any]":
    from pydantic import ConfigDict, TypeAdapter

    annotation = get_type_hints(builder, include_extras=True).get(name, Any)
    return TypeAdapter(annotation, config=ConfigDict(allow_inf_nan=False))


def _converted(method: str, builder: Callable[..., Any], name: str, value: Any) -> Any:
    from pydantic import ValidationError

    problems = []
    for reading in _readings(value):
        try:
            return _adapter(builder, name).validate_python(reading)
        except ValidationError as error:
            problems += error.errors()
    problem = min(problems, key=lambda problem: problem["type"] in _WRONG_FORM)["msg"]
    shown = redact_params({name: value})[name]
    raise ValueError(f"{method}: {name} cannot be {shown!r}: {problem[0].lower()}{problem[1:]}")


def _readings(value: Any) -> Iterator[Any]:
    """What `value` may stand for, the most literal first."""
    yield value
    if isinstance(value, PurePath):
        yield str(value)
    elif isinstance(value, str):
        items = [item.strip() for item in value.split("+") if item.strip()]
        yield from (from_text(value), items, [from_text(item) for item in items])
    elif not isinstance(value, list | tuple):
        yield [value]
