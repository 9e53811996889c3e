"""The names of channel pairs."""

from collections.abc import Sequence

from saliency_tasks.colour import Space

_LETTERS: dict[Space, str] = {
    "rgb": "rgb",
    "hsl": "hsl",
    "luv": "luv",
    "cmy": "cmy",
    "lab": "lab",
    "hsv": "hsv",
    "ycbcr": "ybr",  # Y, Cb, Cr
    "opponent": "ryi",  # red-green, yellow-blue, intensity
}


def pair_names(space: Space) -> list[str]:
    """The nine pairs of a space in the order of its texture maps: "rr", "rg", "rb", "gr", ..."""
    return [centre + neighbours for centre in _LETTERS[space] for neighbours in _LETTERS[space]]


def choose_pairs(spaces: Sequence[Space], pairs: Sequence[str]) -> dict[Space, list[int]]:
    """The numbers of each space's pairs among `pairs`, or of all nine if none is named.

    Neither order, case nor repetition changes the result, so equal choices share a recipe.
    """
    offered = {space: pair_names(space) for space in sorted(spaces)}
    known = {name for names in offered.values() for name in names}
    wanted = {pair.lower() for pair in pairs} or known
    if unknown := sorted(wanted - known):
        channels = "; ".join(f"{space} has {', '.join(_LETTERS[space])}" for space in offered)
        raise ValueError(
            f"no chosen colour space has the pair {unknown[0]!r}: name two channels of one space "
            f"({channels})"
        )
    if unused := [space for space, names in offered.items() if wanted.isdisjoint(names)]:
        raise ValueError(
            f"no chosen pair is in the colour space {unused[0]!r}: leave it out of spaces, "
            f"or add one of {', '.join(offered[unused[0]])}"
        )
    return {
        space: [number for number, name in enumerate(names) if name in wanted]
        for space, names in offered.items()
    }
