"""Images under other light.

The pixel code loads on first use, so that reading a job's settings does not wait for numba.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from saliency_tasks.arrays import Image

__all__ = ["KINDS", "Kind", "Light", "apply_light", "normal_among", "relight"]


class Kind(NamedTuple):
    meaning: str  # of the level
    neutral: float  # the level that changes nothing
    low: float
    high: float
    function: str  # "module:function" in this package


KINDS = {
    "gain": Kind("factor on CIE Lab lightness", 1, 0, 10, "gain:gain"),
    "exposure": Kind("factor on linear light, with sensor noise", 1, 0, 64, "camera:exposure"),
    "gamma": Kind("power of the sRGB values; above 1 is darker", 1, 0.1, 10, "camera:gamma"),
    "temperature": Kind("colour of the light in kelvin", 6500, 1500, 25000, "camera:temperature"),
    "gradient": Kind("share of the light left at the far side", 1, 0, 1, "uneven:gradient"),
    "shadow": Kind("share of the light left in a cast shadow", 1, 0, 1, "uneven:shadow"),
}


@dataclass(frozen=True, order=True)
class Light:
    """One of `KINDS` at one level, which is kept to the six digits that its label shows."""

    kind: str = "gain"
    level: float = 1.0

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise ValueError(f"unknown kind of light {self.kind!r}: use one of {', '.join(KINDS)}")
        kind = KINDS[self.kind]
        try:
            level = float(f"{float(self.level):g}") + 0.0  # the sum turns -0 into 0
        except (TypeError, ValueError):
            raise ValueError(f"{self.kind} must be a number, not {self.level!r}") from None
        if not kind.low <= level <= kind.high:
            raise ValueError(
                f"{self.kind} must be from {kind.low:g} to {kind.high:g} ({kind.meaning}), "
                f"not {level:g}"
            )
        object.__setattr__(self, "level", level)

    @property
    def label(self) -> str:
        """The light's name in tables and folders."""
        return f"{self.level:g}" if self.kind == "gain" else f"{self.kind}-{self.level:g}"

    @property
    def is_neutral(self) -> bool:
        return self.level == KINDS[self.kind].neutral


def normal_among(lights: Iterable[Light]) -> Light | None:
    """The first at its kind's neutral level. All of those give the same pixels."""
    return next((light for light in lights if light.is_neutral), None)


def apply_light(image: "Image", light: Light) -> "Image":
    """The image under `light`. A neutral light returns the same array."""
    if light.is_neutral:
        return image
    return resolve_name(f"{__name__}.{KINDS[light.kind].function}")(image, light.level)


def relight(image: "ArrayLike", level: float, kind: str = "gain") -> "Image":
    """A new RGB uint8 (H, W, 3) image: `image` under one of `KINDS` at `level`.

    What is random in a kind is seeded from the pixels, so equal images give equal results.
    """
    from saliency_tasks.arrays import as_image

    light, pixels = Light(kind, level), as_image(image)
    return pixels.copy() if light.is_neutral else apply_light(pixels, light)
