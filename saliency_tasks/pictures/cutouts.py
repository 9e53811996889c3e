"""The salient object alone, at the photograph's size."""

import warnings
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image as Pillow

from saliency_tasks.arrays import WORKING_SIDE, Array, Image, Map, as_image, as_map, resize, shrink
from saliency_tasks.boxes.subject import Box, Subject
from saliency_tasks.detection import matte_side, stage_and_map
from saliency_tasks.pictures.colours import without_ground
from saliency_tasks.pictures.crops import WHITE, flattened, inside
from saliency_tasks.pictures.matting import refine, rough_alpha
from saliency_tasks.registry import DEFAULT_METHOD

VISIBLE = 8  # the alpha above which a pixel counts for trimming


def cut_out(
    image: ArrayLike,
    method: str | Callable[..., Any] = DEFAULT_METHOD,
    *,
    saliency: ArrayLike | None = None,
    **params: Any,
) -> Array:
    """The salient object of an RGB or RGBA uint8 image, as RGBA uint8 (H, W, 4).

    `method` and `params` are those of `detect`. Or give a map of your own as `saliency`: one of
    the image's size is the alpha as it is, and a smaller one is refined against the pixels.
    Where nothing stands out there is a warning, and the whole result is transparent.
    """
    if isinstance(image, Pillow.Image):  # as an array, a palette or CMYK would pass for colours
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    given = np.asarray(image)
    rgba = given if given.shape[2:] == (4,) and given.dtype == np.uint8 and given.size else None
    pixels = as_image(given if rgba is None else flattened(rgba, WHITE))
    if saliency is None:
        stage, values = stage_and_map(pixels, method, **params)
        side = matte_side(method, stage)
    else:
        values, side = as_map(saliency), None
    result = cutout(pixels, values, Subject(values, pixels.shape), rgba, matte_side=side)
    if result is None:
        warnings.warn("nothing stands out in this image, so its cut-out is empty", stacklevel=2)
        return np.zeros((*pixels.shape[:2], 4), np.uint8)
    return result


def cutout(
    image: Image,
    saliency: Map,
    subject: Subject,
    rgba: Array | None = None,
    *,
    matte_side: int | None,
) -> Array | None:
    """RGBA, or None if nothing is left. `rgba` is the image before it was laid on white.

    A map is the alpha as it is if it, and any `matte_side`, are as long as the image.
    """
    if not subject.found:
        return None
    side = max(image.shape[:2])
    if max(saliency.shape) >= side and (matte_side is None or matte_side >= side):
        alpha, colours = resize(shrink(saliency, side), image.shape), None
    else:
        detail = side if matte_side is None else max(matte_side, WORKING_SIDE)
        alpha, colours = refine(image, rough_alpha(shrink(saliency, detail), subject.mask))
    if rgba is None:
        return without_ground(image, alpha, colours) if cv2.hasNonZero(alpha) else None
    own = np.ascontiguousarray(rgba[..., 3])
    result = without_ground(image, alpha := cv2.min(alpha, own), colours)
    # What was translucent before has its own colour, with no ground in it.
    np.copyto(result[..., :3], rgba[..., :3], where=((own < 255) & (alpha > 0))[..., None])
    return result if cv2.hasNonZero(alpha) else None


def trimmed(rgba: Array, margin: float) -> Array:
    """With an even margin around what is visible, as a share of that part's longer side."""
    _, visible = cv2.threshold(cv2.extractChannel(rgba, 3), VISIBLE, 1, cv2.THRESH_BINARY)
    x, y, width, height = cv2.boundingRect(visible)
    if not width:
        return rgba
    room = round(margin * max(width, height))
    return inside(rgba, Box(x - room, y - room, x + width + room, y + height + room), (0, 0, 0, 0))
