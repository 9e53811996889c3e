"""Light levels as people type them: `0.5,1,1.5`, `0.1:2.0:0.1`, or both."""

from collections.abc import Iterable
from decimal import Decimal, InvalidOperation
from math import isfinite

MOST_LEVELS = 1000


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
