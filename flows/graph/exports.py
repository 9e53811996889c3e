"""From an image file and its map to the files of each kind. `export`, `run` and `detect` share it.

Empty bytes stand for a file that is not to exist: the cut-out of an image with no object.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from flows.errors import BadSettings
from saliency_tasks.arrays import Array, Map, resize
from saliency_tasks.boxes.subject import Box, Subject
from saliency_tasks.boxes.windows import parse_ratio, window
from saliency_tasks.lighting import Light, apply_light
from saliency_tasks.pictures import crops, render
from saliency_tasks.pictures.style import (
    DEFAULT_SIZE,
    EXTENSIONS,
    Style,
    listed,
    parse_colour,
    parse_size,
)
from storage.decoding import Photo, decode_photo, encode_picture, encode_png


@dataclass
class Original:
    """An image file under one light. It is decoded again only if more pixels are needed."""

    read: Callable[[], bytes]
    size: tuple[int, int]  # the upright height and width
    light: Light = field(default_factory=Light)

    def __post_init__(self) -> None:
        self._decoded: Photo | None = None

    def photo(self, at_least: int | None = None) -> Photo:
        """With a long side of `at_least` or more, or else at full size."""
        side = min(at_least or math.inf, max(self.size))
        if not self._decoded or max(self._decoded.pixels.shape[:2]) < side:
            pixels, rgba, dpi = decode_photo(self.read(), at_least=at_least)
            if rgba is not None and not self.light.is_neutral:
                colours = apply_light(np.ascontiguousarray(rgba[..., :3]), self.light)
                rgba = np.dstack([colours, rgba[..., 3]])
            self._decoded = Photo(apply_light(pixels, self.light), rgba, dpi)
        return self._decoded


@dataclass(frozen=True)
class Export:
    """One kind of picture. Its `style` has only what bears on that kind, so it makes a recipe."""

    kind: str
    style: Style
    matte_side: int | None = 0  # as `saliency_tasks.detection.matte_side` gives it

    @classmethod
    def of(cls, kind: str, style: Style, *, matte_side: int | None = 0) -> "Export":
        if kind not in ("cutouts", "crops", "thumbnails"):
            return cls(kind, Style(picture_format="jpeg" if kind == "overlays" else "png"))
        sizes, is_cutout = style.size or (DEFAULT_SIZE,), kind == "cutouts"
        picture_format = style.picture_format or ("png" if is_cutout else "jpeg")
        trim, zoom, pad = (style.trim, 0, 0) if is_cutout else (0, style.zoom, style.pad)
        own = Style(
            crop=(style.crop or tuple(map(_ratio_of, sizes))) if kind == "crops" else (),
            size=sizes if kind == "thumbnails" else (),
            picture_format=picture_format,
            quality=None if picture_format == "png" else style.quality,
            background=style.background,
            trim=bool(trim),
            zoom=bool(zoom),
            pad=bool(pad),
            margin=style.margin if trim or zoom or pad else 0,
        )
        return cls(kind, own, matte_side if is_cutout else 0)

    @property
    def extension(self) -> str:
        return EXTENSIONS[str(self.style.picture_format)]

    @property
    def reads_original(self) -> bool:
        return self.kind not in ("maps", "masks")

    def files(self) -> dict[str, "Export"]:
        """Each file that an image gets, by its size or ratio as a folder's name, or else by ""."""
        style = self.style
        styles = {_label(ratio): replace(style, crop=(ratio,)) for ratio in style.crop}
        styles |= {_label(size): replace(style, size=(size,)) for size in style.size}
        return {name: replace(self, style=each) for name, each in (styles or {"": style}).items()}

    def draw(self, saliency: Map, original: Original) -> list[bytes]:
        """The content of each of `files`."""
        styles = [each.style for each in self.files().values()]
        match self.kind:
            case "maps":
                return [encode_png(resize(saliency, original.size), signed=True)]
            case "masks":
                return [encode_png(render.binary_mask(saliency, original.size), signed=True)]
            case "overlays":
                photo = original.photo()
                return [_encoded(render.overlay(photo.pixels, saliency), photo, self.style)]
            case "cutouts":
                return [_cutout(saliency, original, self.style, self.matte_side)]
            case "crops":
                return _crops(Subject(saliency, original.size), original, styles)
            case _:
                return _thumbnails(Subject(saliency, original.size), original, styles)


def restyled(style: Style, changes: Mapping[str, Any]) -> Style:
    """With the options of a command. Those that are None were not given."""
    given = {key: value for key, value in changes.items() if value is not None}
    given |= {key: listed(given[key]) for key in given.keys() & {"crop", "size"}}
    try:
        return replace(style, **given)
    except ValueError as error:
        raise BadSettings(str(error)) from error


def _cutout(saliency: Map, original: Original, style: Style, matte_side: int | None) -> bytes:
    from saliency_tasks.pictures.cutouts import cutout, trimmed  # which load numba

    if not (subject := Subject(saliency, original.size)).found:
        return b""
    photo = original.photo()
    rgba = cutout(photo.pixels, saliency, subject, photo.rgba, matte_side=matte_side)
    if rgba is None:
        return b""
    return _encoded(trimmed(rgba, style.margin) if style.trim else rgba, photo, style)


def _crops(subject: Subject, original: Original, styles: Sequence[Style]) -> list[bytes]:
    photo = original.photo()
    boxes = [_window(subject, parse_ratio(*style.crop), style) for style in styles]
    return [
        _framed(partial(crops.inside, box=box), photo, style)
        for box, style in zip(boxes, styles, strict=True)
    ]


def _thumbnails(subject: Subject, original: Original, styles: Sequence[Style]) -> list[bytes]:
    cuts, scale = [], 0.0
    for style in styles:
        height, width = shape = parse_size(*style.size)
        box = _window(subject, Fraction(width, height), style, least_width=width)
        cuts.append(partial(crops.thumbnail, size=original.size, box=box, shape=shape))
        scale = max(scale, width / (box.x1 - box.x0))
    photo = original.photo(at_least=math.ceil(scale * max(original.size)))
    return [_framed(cut, photo, style) for cut, style in zip(cuts, styles, strict=True)]


def _window(subject: Subject, ratio: Fraction, style: Style, least_width: int = 1) -> Box:
    zoom, pad, margin = style.zoom, style.pad, style.margin
    return window(subject, ratio, zoom=zoom, pad=pad, margin=margin, least_width=least_width)


def _framed(cut: Callable[..., Array], photo: Photo, style: Style) -> bytes:
    """Padding is transparent only around a picture that has transparency itself."""
    if photo.rgba is None:
        fill = parse_colour(style.background or "white")
        return _encoded(cut(photo.pixels, fill=fill), photo, style)
    rgba = cut(photo.rgba, fill=(0, 0, 0, 0))
    return _encoded(rgba * (rgba[..., 3:] > 0), photo, style)  # what was hidden is not passed on


def _encoded(picture: Array, photo: Photo, style: Style) -> bytes:
    if picture.shape[2] == 4 and (style.background or style.picture_format == "jpeg"):
        picture = crops.flattened(picture, parse_colour(style.background or "white"))
    return encode_picture(picture, str(style.picture_format), style.quality, photo.dpi)


def _ratio_of(size: str) -> str:
    return "{}:{}".format(*parse_ratio(size).as_integer_ratio())


def _label(text: str) -> str:
    """A colon or a slash cannot stand in every file system's names."""
    return text.translate(str.maketrans(":/X\N{MULTIPLICATION SIGN}", "xxxx", " "))
