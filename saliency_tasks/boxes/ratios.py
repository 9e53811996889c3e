"""Aspect ratios as people type them."""

import re
from fractions import Fraction

_NUMBER = r"\s*([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*"
_RATIO = re.compile(f"{_NUMBER}[:xX/\N{MULTIPLICATION SIGN}]{_NUMBER}")


def parse_ratio(text: str) -> Fraction:
    """Width over height, from text such as "16:9", "1.91:1" or "1920x1080"."""
    match = _RATIO.fullmatch(str(text))
    sides = [Fraction(side) for side in match.groups()] if match else []
    if not sides or not all(sides):
        raise ValueError(
            f"{text!r} is not an aspect ratio: give a positive width and height, such as 16:9"
        )
    return sides[0] / sides[1]
