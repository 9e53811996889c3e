"""A 12-megapixel JPEG to a cut-out and to two thumbnails, on one core. Needs smartcrop."""

import io
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.timing import print_table, sample, seconds_each, use_one_core
from flows.commands.detect import Wanted, pictures_of
from flows.graph.exports import Export, Original
from flows.graph.working_image import working_image
from saliency_tasks import cut_out, detect
from saliency_tasks.arrays import as_map
from saliency_tasks.pictures.style import Style, parse_size
from storage.decoding import decode_image, encode_jpeg, encode_png, picture_size
from storage.folder import Folder

SIZES = ("400x400", "1280x720")
COUNT = 6


def enlarged(image: np.ndarray) -> bytes:
    """With grain, so that it decodes as slowly as a photograph."""
    size = (4000, 3000) if len(image) < image.shape[1] else (3000, 4000)
    large = cv2.resize(image, size, interpolation=cv2.INTER_CUBIC)
    return encode_jpeg(
        cv2.add(large, np.random.default_rng(0).integers(0, 12, large.shape, np.uint8)), 92
    )


def as_detect_does(kind: str):
    wanted = Wanted("neural", Folder("."), {"": Export.of(kind, Style(size=SIZES))})
    return lambda data: pictures_of(data, wanted)


def as_a_run_does(kind: str):
    """Its map is a stage of its own, which decodes for itself."""
    export = Export.of(kind, Style(size=SIZES))

    def draw(data: bytes) -> list[bytes]:
        saliency = as_map(detect(working_image(data, size := picture_size(data))))
        return export.draw(saliency, Original(lambda: data, size))

    return draw


def by_smartcrop(data: bytes) -> None:
    from smartcrop import SmartCrop

    image = Image.open(io.BytesIO(data)).convert("RGB")
    for height, width in map(parse_size, SIZES):
        best = SmartCrop().crop(image, width, height)["top_crop"]
        box = best["x"], best["y"], best["x"] + best["width"], best["y"] + best["height"]
        image.crop(box).resize((width, height), reducing_gap=2).save(
            io.BytesIO(), "JPEG", quality=90
        )


def main(data: Path) -> None:
    use_one_core()
    files = [enlarged(image) for image in sample(data / "ECSSD/images", COUNT)]
    decoding = seconds_each(decode_image, files)
    encoding = seconds_each(encode_png, [cut_out(decode_image(file)) for file in files])
    cutouts = {
        "Cut-out in `detect`": seconds_each(as_detect_does("cutouts"), files),
        "Cut-out in a run": seconds_each(as_a_run_does("cutouts"), files),
    }
    thumbnails = {
        "Two thumbnails in `detect`": seconds_each(as_detect_does("thumbnails"), files),
        "Two thumbnails in a run": seconds_each(as_a_run_does("thumbnails"), files),
        "Two thumbnails by smartcrop.py": seconds_each(by_smartcrop, files, repeats=1),
        "Decoding": decoding,
        "Decoding in Pillow, to no array": seconds_each(
            lambda f: Image.open(io.BytesIO(f)).load(), files
        ),
    }
    cutouts["Decoding, and encoding the cut-out"] = both = decoding + encoding
    for times, unit in ((cutouts, both), (thumbnails, decoding)):
        print_table(["", "ms", "Ratio"], ([n, round(1000 * t), t / unit] for n, t in times.items()))
