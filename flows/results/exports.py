"""The outputs for `--export` and `saliency export`: a folder of pictures for each kind."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict
from functools import partial
from importlib.metadata import version

import numpy as np

from flows.graph.exports import Export, Original
from flows.graph.methods import Method
from flows.graph.sources import IMAGE_FILE, LIGHT, File, Loader
from flows.results.saved_pictures import RELIT, Series
from flows.results.summary import DISTRIBUTION
from flows.settings import Job
from saliency_tasks.arrays import Map
from saliency_tasks.detection import matte_side
from saliency_tasks.lighting import Light
from saliency_tasks.pictures.style import Style
from saliency_tasks.stage import Stage
from storage.decoding import encode_png


def series_of(
    kind: str, job: Job, methods: Sequence[Method], lights: np.ndarray, style: Style
) -> list[Series]:
    """`methods` are some of the job's, and `lights` are the numbers of those to relight with."""
    if kind == RELIT:
        relit = Loader("export.relit", _relit, (IMAGE_FILE, LIGHT), fingerprint=_release())
        return [Series(relit, "", ".png", np.unique(lights))]
    given = {spec.name: spec.method for spec in job.methods}
    sides = {m.name: matte_side(given[m.name], m.map) for m in methods}
    exports = ((m, Export.of(kind, style, matte_side=sides[m.name])) for m in methods)
    return [series for method, export in exports for series in _series(method, export)]


def _series(method: Method, export: Export) -> Iterator[Series]:
    together = _stage(method, export, _all_files) if len(export.files()) > 1 else None
    for name, one in export.files().items():
        subfolder = f"{method.name}/{name}/" if name else f"{method.name}/"
        stage = _stage(method, one, _one_file)
        yield Series(stage, subfolder, export.extension, method.lights, together)


def _stage(method: Method, export: Export, function: Callable[..., object]) -> Stage:
    reads = export.reads_original
    inputs = (IMAGE_FILE, method.map, LIGHT) if reads else (IMAGE_FILE, method.map)
    return (Loader if reads else Stage)(
        f"export.{export.kind}",
        partial(function, export),
        inputs,
        fingerprint=f"{_release()} {asdict(export)}",
    )


def _release() -> str:
    """Another one may draw the same map differently."""
    return version(DISTRIBUTION)


def _all_files(export: Export, image: File, saliency: Map, *light: Light) -> list[bytes]:
    return export.draw(saliency, Original(image.read, (image.height, image.width), *light))


def _one_file(export: Export, image: File, saliency: Map, *light: Light) -> bytes:
    (content,) = _all_files(export, image, saliency, *light)
    return content


def _relit(image: File, light: Light) -> bytes:
    photo = Original(image.read, (image.height, image.width), light).photo()
    return encode_png(photo.pixels, dpi=photo.dpi)
