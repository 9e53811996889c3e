"""Writing a run's results out as pictures, in folders or shards, or as an array."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from flows.clusters.choice import workers_here
from flows.commands.console import ConsoleProgress
from flows.engine.partition import Gathered, Images, Output, Partition
from flows.errors import BadSettings, RunFailed
from flows.graph.exports import restyled
from flows.graph.methods import Method
from flows.graph.stages import boxes_of
from flows.report.wording import counted
from flows.results.boxes import Boxes
from flows.results.exports import series_of
from flows.results.inventory import Inventory
from flows.results.layout import BOXES_FILE, CURVES_FILE, EXPORTS, FAILURES_FILE, SCORES_FILE
from flows.results.map_arrays import ARRAYS, DEFAULT_SHAPE, KeptMaps, write_array
from flows.results.origins import is_shared, is_taken, record_origin
from flows.results.packed import Packed
from flows.results.pruning import prune
from flows.results.result import Result, open_run
from flows.results.saved_pictures import PRUNING_A_SUBSET, Departed, Pictures
from flows.settings.values import parse_levels
from saliency_tasks.lighting import Light
from saliency_tasks.pictures.style import listed, parse_size
from storage.folder import Folder
from storage.outputs import Outputs, claim_folder, exists
from storage.outputs.shard_formats import PARQUET, TAR

SHARDS = {"webdataset": TAR, "parquet": PARQUET}
REPLACED, LOST = "replaced", "lost"  # names of totals


def export_run(
    run: str,
    kinds: Sequence[str],
    *,
    layout: str = "folders",
    out: str | None = None,
    methods: Sequence[str] | None = None,
    light: str | None = None,
    crop: str | None = None,
    pruning: bool = False,
    style: Mapping[str, Any] | None = None,
) -> tuple[Folder, int]:
    """Export to `<out>/<kind>/<method>/`. Returns `out`, and the number of failed images.

    `style` has the keys of a `Style` that are to differ from the run's.
    """
    result = open_run(run)
    folder = Folder(out) if out else result.out / EXPORTS
    lights = _light_numbers(result, light)
    look = restyled(result.job.style, {**(style or {}), "crop": crop or None})
    chosen = [result.method(name) for name in dict.fromkeys(methods)] if methods else result.methods
    chosen = [replace(m, lights=np.intersect1d(m.lights, lights)) for m in chosen]
    has_boxes = bool(crop) or "boxes" in kinds
    departed = _check_folder(result, folder, pruning=pruning)
    outputs = Outputs(folder)
    outputs.check([FAILURES_FILE, BOXES_FILE] if has_boxes else [FAILURES_FILE])

    shape = _array_shape(kinds, style or {}) if layout == ARRAYS else None
    saved: list[Pictures | Packed] = []
    if shape:
        claim_folder(folder / ARRAYS)
    else:
        for kind in dict.fromkeys(kind for kind in kinds if kind != "boxes"):
            claim_folder(folder / kind)
            series = series_of(kind, result.job, chosen, lights, look)
            about = folder / kind, series, len(result.details["datasets"]), departed
            saved.append(Packed(*about, SHARDS[layout]) if layout in SHARDS else Pictures(*about))
    made: list[Output] = [*saved, KeptMaps(chosen)] if shape else [*saved]
    if has_boxes:
        made.insert(0, _BoxesAgain(chosen, look.crop))

    engine = result.engine
    count = result.details["images"] * len(lights) * sum(len(each.stages) for each in saved)
    is_risky = bool(result.details["failed"] and count)
    engine.workers = workers_here(count, seconds_each=0.0007, risky=is_risky)
    with TemporaryDirectory() as scratch, closing(engine.workers):
        images = result.images(Folder(scratch))
        if folder != result.out / EXPORTS:  # which follows the run, whatever data that has
            _join_folder(result, folder, images, saved, is_array=bool(shape))
        engine.progress.append(ConsoleProgress())
        with outputs.together() as draft:
            sums = engine.run(images, [*made, Inventory()], draft, title="Exporting")
            if (lost := sums.totals.get(LOST)) and exists(folder, BOXES_FILE):
                raise RunFailed(
                    f"{folder.url}/{BOXES_FILE} stays as it is, since "
                    f"{counted(lost.total(), 'image')} would now have no box: {next(iter(lost))}"
                )
        for method in chosen:
            if shape and len(method.lights):
                write_array(engine, images, method, shape, folder / ARRAYS)
        if pruning:
            prune(result, [folder], Folder(scratch))
    return folder, sums.failed


def _origin(result: Result) -> list[str]:
    return [result.out.url, *(dataset.images for dataset in result.job.datasets)]


def _check_folder(result: Result, folder: Folder, *, pruning: bool) -> Departed:
    """Also says whether the pictures there of images that have left are to be counted."""
    is_subset = any(dataset["subset"] for dataset in result.details["datasets"])
    has_others = is_shared(folder, _origin(result))
    if exists(folder, SCORES_FILE) and exists(folder, CURVES_FILE):
        raise BadSettings(f"{folder.url} holds a run's results: leave out --out, or give another")
    if pruning and is_subset:
        raise BadSettings(PRUNING_A_SUBSET)
    if pruning and has_others:
        raise BadSettings(f"--prune would remove the exports of other data from {folder.url}")
    return None if pruning or is_subset or has_others else "count"


def _join_folder(
    result: Result,
    folder: Folder,
    images: Images,
    saved: Sequence[Pictures | Packed],
    *,
    is_array: bool,
) -> None:
    """Runs of different data may share a folder, as long as none replaces another's files."""
    if is_taken(folder, _origin(result)):
        if is_array:
            raise BadSettings(f"{folder.url} holds exports of other images: use another --out")
        if result.engine.run(images, [_Replaced(saved)]).totals[REPLACED]:
            raise BadSettings(
                f"{folder.url} holds exports of other images with these names: use another --out"
            )
    record_origin(folder, _origin(result))


def _array_shape(kinds: Sequence[str], style: Mapping[str, Any]) -> tuple[int, int]:
    sizes = listed(style.get("size") or ())
    if set(kinds) - {"boxes"} != {"maps"} or len(sizes) > 1:
        raise BadSettings("a Zarr array holds maps of one size: give -w maps, and one --size")
    return parse_size(*sizes) if sizes else DEFAULT_SHAPE


class _Replaced(Output):
    """Counts the pictures that an export would replace, and writes none."""

    def __init__(self, folders: Sequence[Pictures | Packed]) -> None:
        self._folders = folders

    def survey(self, images: Images, on_worker: Callable[[Callable[[], Any]], Any]) -> None:
        for pictures in self._folders:
            pictures.survey(images, on_worker)

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        yield REPLACED, sum(pictures.replaced(partition) for pictures in self._folders)


class _BoxesAgain(Boxes):
    """Also counts, by reason, the images that had not failed in the run and now have no box."""

    def __init__(self, methods: Sequence[Method], ratios: Sequence[str]) -> None:
        def with_ratios(method: Method) -> Method:
            boxes = replace(boxes_of(method.map, ratios), edition=method.boxes.edition)
            return replace(method, boxes=boxes)

        super().__init__([with_ratios(method) for method in methods])

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        yield from super().gather(partition)
        lacking = ~np.all([partition.available(stage) for stage in self.stages], axis=0)
        rows = (row for row in np.flatnonzero(lacking).tolist() if row not in partition.earlier)
        reasons = [partition.failures.first[row].reason for row in rows]
        yield LOST, Counter(dict.fromkeys(reasons[:1], len(reasons)))


def _light_numbers(result: Result, text: str | None) -> np.ndarray:
    """From gains and labels, such as `0.5,gamma-2`."""
    if text is None:
        return np.arange(len(result.job.lights))
    labelled = {light.label: light for light in result.job.lights}
    parts = [part.strip() for part in text.split(",")]
    named: list[Light | float] = [labelled[part] for part in parts if part in labelled]
    try:
        gains = parse_levels([part for part in parts if part not in labelled])
        return np.array([result.light_number(light) for light in [*named, *gains]])
    except ValueError as error:
        raise BadSettings(str(error)) from error
