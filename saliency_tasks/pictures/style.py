"""How cut-outs, crops and thumbnails are to look."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from PIL import ImageColor

from saliency_tasks.boxes.windows import parse_ratio

EXTENSIONS = {"png": ".png", "jpeg": ".jpg", "webp": ".webp", "avif": ".avif"}
LONGEST_THUMBNAIL = 8192
KINDS = ("maps", "masks", "cutouts", "crops", "thumbnails", "overlays", "relit")
DEFAULT_SIZE = "400x400"

Colour = tuple[int, int, int]


@dataclass(frozen=True, kw_only=True)
class Style:
    """Each attribute is a job's key of the same name. Making one checks them."""

    crop: tuple[str, ...] = ()
    size: tuple[str, ...] = ()
    picture_format: str | None = None
    quality: int | None = None
    background: str | None = None
    trim: bool = False
    zoom: bool = False
    pad: bool = False
    margin: float = 0.05

    def __post_init__(self) -> None:
        for ratio in self.crop:
            parse_ratio(ratio)
        for size in self.size:
            parse_size(size)
        if self.background is not None:
            parse_colour(self.background)
        if self.picture_format not in (None, *EXTENSIONS):
            known = ", ".join(EXTENSIONS)
            raise ValueError(f"unknown picture format {self.picture_format!r}: use one of {known}")
        if self.quality is not None and not 1 <= self.quality <= 100:
            raise ValueError(f"the quality must be from 1 to 100, not {self.quality}")
        if not 0 <= self.margin <= 1:
            raise ValueError(
                f"the margin is a share of the object's size, from 0 to 1, not {self.margin:g}"
            )


def listed(value: object) -> tuple[str, ...]:
    """The distinct items of a list, or of a text with commas, without their spaces."""
    items = value if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    texts = (text.replace(" ", "") for item in items for text in str(item).split(","))
    return tuple(dict.fromkeys(texts))


def parse_size(text: str) -> tuple[int, int]:
    """(height, width), from text such as "1280x720"."""
    match = re.fullmatch(r"([0-9]{1,9})[xX\N{MULTIPLICATION SIGN}]([0-9]{1,9})", text)
    if not match or not all(1 <= int(side) <= LONGEST_THUMBNAIL for side in match.groups()):
        raise ValueError(
            f"{text!r} is not a size: give a width and a height of 1 to {LONGEST_THUMBNAIL} "
            "pixels, such as 1280x720"
        )
    return int(match[2]), int(match[1])


def parse_colour(text: str) -> Colour:
    try:
        red, green, blue = ImageColor.getrgb(text)  # type: ignore[misc]
        if max(red, green, blue) <= 255:
            return red, green, blue
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not an opaque colour: give one such as white or '#f5f5f5'")
