"""Writing a run's results out as pictures, in folders or WebDataset shards."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from importlib.metadata import version

import numpy as np

from flows.clusters.choice import workers_here
from flows.commands.console import ConsoleProgress
from flows.engine.planner import Target
from flows.errors import BadSettings, RunFailed
from flows.graph.methods import Method
from flows.graph.sources import IMAGE_FILE, LIGHT, File, Loader
from flows.graph.stages import boxes_of
from flows.report.wording import counted
from flows.results.boxes import write_boxes
from flows.results.inventory import write_failures
from flows.results.layout import BOXES_FILE, CURVES_FILE, EXPORTS, FAILURES_FILE, SCORES_FILE
from flows.results.origins import is_shared, is_taken, record_origin
from flows.results.result import Result, open_run
from flows.results.saved_pictures import PRUNING_A_SUBSET, RELIT, SavedPictures, map_png, prune
from flows.results.summary import DISTRIBUTION
from flows.settings.job import parse_ratios
from flows.settings.levels import parse_levels
from saliency_tasks.arrays import Image, Map
from saliency_tasks.lighting import Light, apply_light
from saliency_tasks.pictures import render
from saliency_tasks.stage import Stage
from storage.arrow import to_numbers
from storage.decoding import decode_image, encode_jpeg, encode_png
from storage.folder import Folder
from storage.outputs import Outputs, claim_folder, exists

OVERLAY_QUALITY = 90


def full_size(image: File, light: Light) -> Image:
    return apply_light(decode_image(image.read()), light)


def relit_png(image: File, light: Light) -> bytes:
    return encode_png(full_size(image, light))


def mask_png(saliency: Map, image: File) -> bytes:
    return encode_png(render.binary_mask(saliency, (image.height, image.width)), signed=True)


def cutout_png(saliency: Map, image: File, light: Light) -> bytes:
    return encode_png(render.cutout(full_size(image, light), saliency), signed=True)


def overlay_jpeg(saliency: Map, image: File, light: Light) -> bytes:
    return encode_jpeg(
        render.overlay(full_size(image, light), saliency), OVERLAY_QUALITY, signed=True
    )


# For each kind that is made from a map: how, from what else, and its extension.
FROM_MAPS: dict[str, tuple[Callable[..., bytes], tuple[Stage, ...], str]] = {
    "maps": (map_png, (IMAGE_FILE,), ".png"),
    "masks": (mask_png, (IMAGE_FILE,), ".png"),
    "cutouts": (cutout_png, (IMAGE_FILE, LIGHT), ".png"),
    "overlays": (overlay_jpeg, (IMAGE_FILE, LIGHT), ".jpg"),
}
READ_ORIGINALS = (cutout_png, overlay_jpeg)


def export_run(
    run: str,
    kinds: Sequence[str],
    *,
    shards: bool = False,
    out: str | None = None,
    methods: Sequence[str] | None = None,
    light: str | None = None,
    crop: str | None = None,
    pruning: bool = False,
) -> tuple[Folder, int]:
    """Export to `<out>/<kind>/<method>/`. Returns `out`, and the number of failed images."""
    result = open_run(run)
    folder = Folder(out) if out else result.out / EXPORTS
    lights, ratios = _choices(result, light, crop)
    chosen = [result.method(name) for name in dict.fromkeys(methods)] if methods else result.methods
    chosen = [replace(m, lights=np.intersect1d(m.lights, lights)) for m in chosen]
    has_boxes = bool(crop) or "boxes" in kinds
    is_subset = any(dataset["subset"] for dataset in result.details["datasets"])
    origin = [result.out.url, *(dataset.images for dataset in result.job.datasets)]
    # A run's own folder of exports follows the run, whatever data that has.
    is_elsewhere = folder != result.out / EXPORTS
    has_others = is_shared(folder, origin)
    if exists(folder, SCORES_FILE) and exists(folder, CURVES_FILE):
        raise BadSettings(f"{folder.url} holds a run's results: leave out --out, or give another")
    if pruning and is_subset:
        raise BadSettings(PRUNING_A_SUBSET)
    if pruning and has_others:
        raise BadSettings(f"--prune would remove the exports of other data from {folder.url}")
    (outputs := Outputs(folder)).check([FAILURES_FILE, *[BOXES_FILE] * has_boxes])
    engine, console = result.engine, ConsoleProgress()
    saved: list[SavedPictures] = []
    targets: list[Target] = []
    for kind in (kind for kind in dict.fromkeys(kinds) if kind != "boxes"):
        claim_folder(folder / kind)
        saved.append(pictures := SavedPictures(engine, folder, kind, shards=shards))
        targets += _targets(pictures, kind, chosen, lights)
    if is_elsewhere:
        if is_taken(folder, origin) and any(pictures.would_replace for pictures in saved):
            raise BadSettings(
                f"{folder.url} holds exports of other images with these names: use another --out"
            )
        record_origin(folder, origin)
    boxed = [
        replace(method, boxes=replace(boxes_of(method.map, ratios), edition=method.boxes.edition))
        for method in chosen
        if has_boxes
    ]
    result.prepare_for(
        [*targets, *(Target(m.boxes, engine.variants(lights=m.lights)) for m in boxed)]
    )
    if any(target.wanted.any() for target in targets if target.stage.function in READ_ORIGINALS):
        result.restore_links()
    engine.progress.append(console)
    count = sum(int(each.wanted.sum()) for each in targets)
    is_risky = bool(result.details["failed"] and count)
    engine.workers = workers_here(count, seconds_each=0.0007, risky=is_risky)
    with closing(engine.workers):
        engine.produce(targets, "Exporting")
        for pictures in saved:
            pictures.finish(console.note)
            if not (pruning or is_subset or has_others):
                pictures.note_departed(console.note)
        if has_boxes:
            _export_boxes(result, boxed, outputs)
    with outputs.together() as draft:
        write_failures(engine.samples, engine.failures, draft)
    if pruning:
        prune(engine, [folder], console.note)
    return folder, len(engine.failures.first)


def _targets(
    pictures: SavedPictures, kind: str, methods: Sequence[Method], lights: np.ndarray
) -> Iterator[Target]:
    release = version(DISTRIBUTION)  # another one may draw the same map differently
    if kind == RELIT:
        relit = Loader("export.relit", relit_png, (IMAGE_FILE, LIGHT), fingerprint=release)
        yield pictures.target(relit, "", ".png", np.unique(lights))
        return
    function, inputs, extension = FROM_MAPS[kind]
    for method in methods:
        stage = Stage(f"export.{kind}", function, (method.map, *inputs), fingerprint=release)
        yield pictures.target(stage, method.name, extension, method.lights)


def _export_boxes(result: Result, methods: Sequence[Method], outputs: Outputs) -> None:
    """An earlier table stays if this one lacks boxes that the run's images once gave."""
    engine = result.engine
    with outputs.together() as draft:
        write_boxes(engine, methods, draft)
        lacking = ~np.all([engine.available(method.boxes) for method in methods], axis=0)
        lacking[to_numbers(result.table(FAILURES_FILE)["row"], np.int64)] = False
        if lacking.any() and exists(outputs.folder, BOXES_FILE):
            reason = engine.failures.first[int(lacking.argmax())].reason
            raise RunFailed(
                f"{outputs.folder.url}/{BOXES_FILE} stays as it is, since "
                f"{counted(int(lacking.sum()), 'image')} would now have no box: {reason}"
            )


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
