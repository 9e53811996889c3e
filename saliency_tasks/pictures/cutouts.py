"""The salient object alone, at the photograph's size."""

import warnings
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image as Pillow

from saliency_tasks.arrays import Array, Image, Map, as_image, as_map, resize, shrink
from saliency_tasks.boxes.subject import Box, Subject
from saliency_tasks.detection import IMAGE
from saliency_tasks.pictures.colours import without_ground
from saliency_tasks.pictures.crops import WHITE, flattened, inside
from saliency_tasks.pictures.matting import refine, rough_alpha
from saliency_tasks.registry import DEFAULT_METHOD, build_method, is_built_in
from saliency_tasks.stage import compute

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
        values = compute(build_method(method, IMAGE, **params), {IMAGE: shrink(pixels)})
    else:
        values = as_map(saliency)
    is_matte = saliency is not None or not is_built_in(method)
    result = cutout(pixels, values, Subject(values, pixels.shape), rgba, is_matte=is_matte)
    if result is None:
        warnings.warn("nothing stands out in this image, so its cut-out is empty", stacklevel=2)
        return np.zeros((*pixels.shape[:2], 4), np.uint8)
    return result


def cutout(
    image: Image, saliency: Map, subject: Subject, rgba: Array | None = None, *, is_matte: bool
) -> Array | None:
    """RGBA, or None if nothing is left. `rgba` is the image before it was laid on white.

    If the map `is_matte` and has the image's size or more, it is the alpha. A user's own maps may
    be mattes, but no built-in method's are.
    """
    if not subject.found:
        return None
    if is_matte and max(saliency.shape) >= max(image.shape[:2]):
        alpha, colours = resize(shrink(saliency, max(image.shape[:2])), image.shape), None
    else:
        alpha, colours = refine(image, rough_alpha(saliency, subject.mask))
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
