"""The stages around the methods: where files become arrays, and maps become scores and boxes."""

from collections.abc import Sequence

from flows.graph.sources import IMAGE_FILE, LIGHT, MASK_FILE, File, Loader
from flows.graph.working_image import working_image
from saliency_tasks.arrays import Array, Image, Map, Mask
from saliency_tasks.lighting import apply_light
from saliency_tasks.metrics import PreparedMask, evaluate, prepare_mask
from saliency_tasks.stage import Stage, source
from storage.decoding import decode_map, decode_mask
from storage.errors import BadInput

PROPORTION_TOLERANCE = 0.02


def load_image(file: File) -> Image:
    return working_image(file.read(), (file.height, file.width))


def load_map(file: File) -> Map:
    return decode_map(file.read())


def load_mask(file: File, image: File | None = None) -> Mask:
    """A mask of another size is a resized one, but one of other proportions is a mistake."""
    if image is not None:
        mismatch = abs(file.width * image.height - file.height * image.width)
        rounding = max(image.height, image.width, file.height, file.width)
        if mismatch > PROPORTION_TOLERANCE * file.width * image.height + rounding:
            raise BadInput(
                f"the mask is {file.width}x{file.height} and the upright image is "
                f"{image.width}x{image.height}: rotate, crop or resize the mask to match"
            )
    return decode_mask(file.read())


def load_prepared_mask(*files: File) -> PreparedMask:
    return prepare_mask(load_mask(*files))


def boxes_in_image(saliency: Map, image: File, *, ratios: Sequence[str]) -> Array:
    from saliency_tasks.boxes import box_table

    return box_table(saliency, (image.height, image.width), ratios=ratios)


PHOTO = Loader("load", load_image, (IMAGE_FILE,), stored=False)
IMAGE = Stage("relight", apply_light, (PHOTO, LIGHT), stored=False)
"""What methods read: the image at the working size, under one light."""

MASK = Loader("mask", load_mask, (MASK_FILE, IMAGE_FILE), stored=False)
_PREPARED = Loader("mask.prepare", load_prepared_mask, MASK.inputs, stored=False)
_PREPARED_ALONE = Loader("mask.prepare", load_prepared_mask, (MASK_FILE,), stored=False)


def ready_maps(name: str) -> Stage:
    """The maps of a folder, each at its own size. They come from the source `maps:<name>`."""
    return Loader(name, load_map, (source(f"maps:{name}"),), stored=False)


def scores_of(method: Stage, *, stretch: bool, has_images: bool = True) -> Stage:
    mask = _PREPARED if has_images else _PREPARED_ALONE
    return Stage("evaluate", evaluate, (method, mask), {"stretch": stretch})


def boxes_of(method: Stage, ratios: Sequence[str]) -> Stage:
    return Stage("boxes", boxes_in_image, (method, IMAGE_FILE), {"ratios": list(ratios)})
