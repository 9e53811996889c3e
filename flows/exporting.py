"""Writing a run's results out as pictures, in folders or WebDataset shards."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from dask.system import CPU_COUNT

from flows.clusters.pools import pool_for
from flows.console import ConsoleProgress
from flows.engine.engine import Engine
from flows.engine.planner import Target
from flows.engine.sources import IMAGE_FILE, LIGHT, File, Loader
from flows.engine.tasks import Delivery, Sink
from flows.engine.workers import Pool
from flows.errors import BadSettings
from flows.results.boxes import write_boxes
from flows.results.files import BOXES_FILE, FAILURES_FILE, SCORES_FILE, SUMMARY_FILE
from flows.results.inventory import write_failures
from flows.results.result import Result, open_run
from flows.results.saved_maps import FileSink, map_png
from flows.settings.job import parse_ratios
from flows.settings.levels import parse_levels
from flows.stages import boxes_of
from saliency_tasks import render
from saliency_tasks.arrays import Image, Map
from saliency_tasks.lighting import Light, apply_light
from saliency_tasks.stage import Stage
from storage.decoding import decode_image, encode_jpeg, encode_png
from storage.folder import Folder
from storage.outputs import claim_files, claim_folder, exists
from storage.shards import clear_shards, write_shard

OVERLAY_QUALITY = 90


def full_size(image: File, light: Light) -> Image:
    return apply_light(decode_image(image.read()), light)


def relit_png(image: File, light: Light) -> bytes:
    return encode_png(full_size(image, light))


def mask_png(saliency: Map, image: File) -> bytes:
    return encode_png(render.binary_mask(saliency, (image.height, image.width)))


def cutout_png(saliency: Map, image: File, light: Light) -> bytes:
    return encode_png(render.cutout(full_size(image, light), saliency))


def overlay_jpeg(saliency: Map, image: File, light: Light) -> bytes:
    return encode_jpeg(render.overlay(full_size(image, light), saliency), OVERLAY_QUALITY)


# For each kind that is made from a map: how, from what else, and its extension.
FROM_MAPS: dict[str, tuple[Callable[..., bytes], tuple[Stage, ...], str]] = {
    "maps": (map_png, (IMAGE_FILE,), ".png"),
    "masks": (mask_png, (IMAGE_FILE,), ".png"),
    "cutouts": (cutout_png, (IMAGE_FILE, LIGHT), ".png"),
    "overlays": (overlay_jpeg, (IMAGE_FILE, LIGHT), ".jpg"),
}


@dataclass(frozen=True)
class ShardSink:
    """One shard for each batch. A batch that comes again replaces its own."""

    folder: Folder
    extension: str

    def __call__(self, results: Iterator[Delivery]) -> None:
        samples = (
            (
                f"{result.row:09d}_{result.light.label.replace('.', 'p')}",
                {self.extension: result.value},
                {
                    "image": result.name,
                    "light": result.light.level,
                    "light_kind": result.light.kind,
                },
            )
            for result in results
        )
        write_shard(self.folder, samples)


def export_run(
    run: str,
    kinds: Sequence[str],
    *,
    shards: bool = False,
    out: str | None = None,
    methods: Sequence[str] | None = None,
    light: str | None = None,
    crop: str | None = None,
) -> tuple[Folder, int]:
    """Export to `<out>/<kind>/<method>/`. Returns `out`, and the number of failed images."""
    result = open_run(run)
    folder = Folder(out) if out else result.out / "exports"
    lights, ratios = _choices(result, light, crop)
    chosen = [result.method(name) for name in methods] if methods else result.methods
    chosen = [replace(m, lights=np.intersect1d(m.lights, lights)) for m in chosen]
    has_boxes = bool(crop) or "boxes" in kinds
    pictures = [kind for kind in dict.fromkeys(kinds) if kind != "boxes"]
    if exists(folder, SUMMARY_FILE) and exists(folder, SCORES_FILE):
        raise BadSettings(f"{folder.url} holds a run's results: leave out --out, or give another")
    claim_files(folder, [FAILURES_FILE, *[BOXES_FILE] * has_boxes])
    for kind in pictures:
        claim_folder(folder / kind)
    engine = result.engine

    def target(stage: Stage, place: Folder, extension: str, numbers: np.ndarray) -> Target:
        wanted = engine.variants(lights=numbers)
        sink: Sink = FileSink(place, extension)
        if shards:
            clear_shards(place)
            sink = ShardSink(place, extension)
        return Target(replace(stage, stored=False, fingerprint=place.url), wanted, sink)

    targets = []
    for kind in pictures:
        if kind == "relit":
            relit = Loader("export.relit", relit_png, (IMAGE_FILE, LIGHT))
            targets.append(target(relit, folder / kind, ".png", lights))
            continue
        function, inputs, extension = FROM_MAPS[kind]
        for method in chosen:
            stage = Stage(f"export.{kind}", function, (method.map, *inputs))
            targets.append(target(stage, folder / kind / method.name, extension, method.lights))
    engine.progress.append(ConsoleProgress())
    count = sum(int(each.wanted.sum()) for each in targets)
    with pool_for(count, CPU_COUNT, seconds_each=0.0007) as pool:
        engine.workers = Pool(pool)
        engine.produce(targets, "Exporting")
        if has_boxes:
            write_boxes(engine, [replace(m, boxes=boxes_of(m.map, ratios)) for m in chosen], folder)
    for done in targets:
        _drop_outdated(engine, done)
    write_failures(engine.samples, engine.failures, folder)
    return folder, len(engine.failures.first)


def _drop_outdated(engine: Engine, target: Target) -> None:
    """What an earlier export made of an image that now fails is of another picture."""
    if isinstance(sink := target.sink, FileSink):
        rows, lights = np.nonzero(target.wanted & ~engine.available(target.stage)[:, None])
        pairs = zip(engine.output_names.of(rows), lights, strict=True)
        sink.folder.delete(sink.name(stem, engine.lights[light]) for stem, light in pairs)


def _choices(result: Result, light: str | None, crop: str | None) -> tuple[np.ndarray, list[str]]:
    try:
        ratios = parse_ratios(crop) if crop else result.job.crop
        if light is None:
            return np.arange(len(result.job.lights)), ratios
        labelled = {other.label: other for other in result.job.lights}
        parts = [part.strip() for part in light.split(",")]
        named: list[Light | float] = [labelled[part] for part in parts if part in labelled]
        gains = parse_levels([part for part in parts if part not in labelled])
        return np.array([result.light_number(one) for one in [*named, *gains]]), ratios
    except ValueError as error:
        raise BadSettings(str(error)) from error
