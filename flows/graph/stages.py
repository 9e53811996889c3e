"""The stages around the methods: where files become arrays, and maps become scores and boxes."""

from collections.abc import Sequence

from flows.graph.sources import IMAGE_FILE, LIGHT, MASK_FILE, File, Loader
from flows.graph.working_image import working_image
from saliency_tasks.arrays import WORKING_SIDE, Array, Image, Map, Mask
from saliency_tasks.lighting import apply_light
from saliency_tasks.metrics import PreparedMask, evaluate, prepare_mask
from saliency_tasks.stage import Stage, in_order, source
from storage.decoding import decode_map, decode_mask
from storage.errors import BadInput

PROPORTION_TOLERANCE = 0.02


def load_image(file: File, *, resolution: int | None = WORKING_SIDE) -> Image:
    return working_image(file.read(), (file.height, file.width), resolution)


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


def image_at(resolution: int | None) -> Stage:
    """What methods read: the image under one light, with at most this long side, or whole."""
    # The default is left out of the recipe, which keeps the keys of earlier releases.
    params = {} if resolution == WORKING_SIDE else {"resolution": resolution}
    photo = Loader("load", load_image, (IMAGE_FILE,), params, stored=False)
    return Stage("relight", apply_light, (photo, LIGHT), stored=False)


def is_photo(stage: Stage) -> bool:
    """At any resolution, and in any edition."""
    return stage.function is load_image


def resolution_of(stage: Stage) -> int | None:
    """The largest at which the stage sees the image."""
    photos = list(filter(is_photo, in_order([stage]))) or [PHOTO]
    sides = [photo.params.get("resolution", WORKING_SIDE) for photo in photos]
    return None if None in sides else max(sides)


IMAGE = image_at(WORKING_SIDE)
PHOTO = IMAGE.inputs[0]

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
    return Stage("boxes", boxes_in_image, (method, IMAGE_FILE), {"ratios": list(ratios)}, version=2)
