"""Saved maps and exports: results as files or shards, written only where missing or outdated."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from flows.engine.engine import Engine
from flows.engine.planner import Target
from flows.engine.tasks import Delivery
from flows.graph.sources import File, is_lit, keys_of
from flows.graph.stages import IMAGE, PHOTO
from flows.report.previews import PREVIEW
from flows.report.wording import counted
from saliency_tasks.arrays import Map, resize
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage
from storage.cache.garbage import drop_unused_images
from storage.datasets import OUTPUT_MARKER
from storage.decoding import encode_png
from storage.folder import Folder
from storage.outputs import exists
from storage.outputs.ledger import Ledger, State, hashed, hashes_of
from storage.outputs.picture_folder import Picture, PictureFolder, write_pictures
from storage.outputs.shards import Sample, sample_name, write_shard

RELIT = "relit"  # the kind that has no folder for each method
KINDS = ("maps", "masks", "cutouts", "overlays", RELIT)
PRUNING_A_SUBSET = (
    "--prune would remove the files of all images outside the run's limit or part: "
    "run the whole data set first"
)
CHUNK = 16384  # names in memory at a time

_DEPARTED = "of images that have left the data set"
_ORDER = np.dtype([("row", "<i8"), ("name", "<u8"), ("source", "<u8"), ("is_listed", "?")])


def map_png(saliency: Map, image: File) -> bytes:
    return encode_png(resize(saliency, (image.height, image.width)), signed=True)


@dataclass(frozen=True)
class FileSink:
    """Writes each result to `<place><light>/<image><extension>`."""

    ledger: Ledger
    place: str  # "" or a subfolder with its slash
    extension: str
    orders: np.ndarray  # what is to be written, by ascending row of the job
    only_light: Light | None  # for a stage that light does not reach, such as ready maps

    def name(self, image: str, light: Light) -> str:
        return f"{self.place}{light.label}/{image}{self.extension}"

    def for_rows(self, rows: np.ndarray) -> Self:
        start, stop = (bisect_left(self.orders["row"], row) for row in (rows.min(), rows.max() + 1))
        orders = self.orders[start:stop].copy()
        return replace(self, ledger=self.ledger.only(orders["name"]), orders=orders)

    def __call__(self, results: Iterator[Delivery]) -> None:
        pictures = (
            Picture(self.name(result.name, result.light), source, result.value, is_listed)
            for result, source, is_listed in self._ordered(results)
        )
        write_pictures(self.ledger, pictures)

    def _ordered(self, results: Iterator[Delivery]) -> Iterator[tuple[Delivery, int, bool]]:
        orders = {name: (source, is_listed) for _, name, source, is_listed in self.orders.tolist()}
        for result in results:
            result = result._replace(light=self.only_light or result.light)
            yield result, *orders[hashed(self.name(result.name, result.light))]


class ShardSink(FileSink):
    """Writes one shard for each batch."""

    def name(self, image: str, light: Light) -> str:
        return sample_name(self.place, image, light.kind, light.level)

    def __call__(self, results: Iterator[Delivery]) -> None:
        samples = (
            Sample(
                f"{hashed(image):016x}_{light.label.replace('.', 'p')}",
                {self.extension: content},
                {"image": image, "light": light.level, "light_kind": light.kind},
                source,
            )
            for (_, image, light, content), source, _ in self._ordered(results)
        )
        write_shard(self.ledger, self.place, int(self.orders["row"][0]), samples)


class SavedPictures:
    """The folder of one kind of picture. Until the targets are produced, nothing is written."""

    def __init__(self, engine: Engine, parent: Folder, kind: str, *, shards: bool = False) -> None:
        self._engine, self._in_shards = engine, shards
        self._files = PictureFolder(parent / kind, depth=1 if kind == RELIT else 2)
        self._sinks: dict[Stage, FileSink] = {}
        self._changed = 0

    def target(self, stage: Stage, method: str, extension: str, lights: np.ndarray) -> Target:
        """The variants whose files are missing or outdated. `method` is "" if there is none."""
        engine, place = self._engine, method and f"{method}/"
        kind = ShardSink if self._in_shards else FileSink
        only_light = None if is_lit(stage) else Light()
        sink = kind(self._files.ledger, place, extension, np.empty(0, _ORDER), only_light)
        orders = np.zeros((len(engine.samples), len(lights)), _ORDER)
        for rows, images in self._images():
            for column, light in enumerate(lights.tolist()):
                keys = keys_of(stage, engine.key_parts, rows, np.full(len(rows), light)).tolist()
                part, recipe = orders[rows[0] : rows[-1] + 1, column], stage.recipe.encode()
                part["row"] = rows
                part["name"] = hashes_of(sink.name(image, engine.lights[light]) for image in images)
                part["source"] = hashes_of(recipe + key for key in keys)
        needed = self._needed(orders.ravel()).reshape(orders.shape)
        wanted = engine.variants(rows=[])
        wanted[:, lights] = needed
        # The fingerprint gives each of two equal methods a sink of its own.
        stage = replace(stage, stored=False, fingerprint=place)
        self._sinks[stage] = replace(sink, orders=orders[needed])
        return Target(stage, wanted, self._sinks[stage])

    @property
    def would_replace(self) -> bool:
        return any(sink.orders["is_listed"].any() for sink in self._sinks.values())

    def finish(self, note: Callable[[str], None]) -> None:
        """After the targets are produced."""
        written, failed = [np.empty(0, np.uint64)], 0
        for stage, sink in self._sinks.items():
            good = self._engine.available(stage)[sink.orders["row"]]
            written.append(sink.orders["name"][good])
            failed += int(sink.orders["is_listed"][~good].sum())
        names = np.concatenate(written)
        self._changed += self._files.settle(names[:0] if self._in_shards else names)
        if self._in_shards and any(len(sink.orders) for sink in self._sinks.values()):
            self._files.shards.settle()
        if self._changed:
            self._tell(note, self._changed, "changed by someone else", "Delete one to renew it")
        if failed:
            self._tell(note, failed, "of images that now fail", "Such pictures may be outdated")

    def note_departed(self, note: Callable[[str], None]) -> None:
        """Only for an engine that has the whole data set."""
        if count := self._files.count_others(self._image_hashes()):
            self._tell(note, count, _DEPARTED, "--prune removes such pictures")

    def remove_departed(self, note: Callable[[str], None]) -> None:
        count = self._files.count_others(images := self._image_hashes())
        if removed := self._files.prune(images):
            note(
                f"Removed {counted(removed, 'picture')} {_DEPARTED} from {self._files.folder.url}."
            )
        if removed < count:
            self._tell(note, count - removed, _DEPARTED, "Someone else has changed such pictures")

    def _image_hashes(self) -> np.ndarray:
        return np.concatenate([hashes_of(images) for _, images in self._images()])

    def _needed(self, orders: np.ndarray) -> np.ndarray:
        names, sources = (np.ascontiguousarray(orders[field]) for field in ("name", "source"))
        states = (self._files.shards if self._in_shards else self._files).states(names, sources)
        orders["is_listed"] = states != State.MISSING
        self._changed += int((states == State.CHANGED).sum())
        return np.isin(states, [State.MISSING, State.DOUBTFUL])

    def _images(self) -> Iterator[tuple[np.ndarray, Sequence[str]]]:
        count = len(self._engine.samples)
        for start in range(0, count, CHUNK):
            rows = np.arange(start, min(start + CHUNK, count))
            yield rows, self._engine.output_names.of(rows)

    def _tell(self, note: Callable[[str], None], count: int, which: str, advice: str) -> None:
        note(f"Kept {counted(count, 'picture')} {which} in {self._files.folder.url}. {advice}.")


def prune(engine: Engine, folders: Sequence[Folder], note: Callable[[str], None]) -> None:
    """Remove the pictures of images that have left the data set, from folders and the store."""
    for folder in folders:
        for kind in KINDS:
            if exists(folder / kind, OUTPUT_MARKER):
                SavedPictures(engine, folder, kind).remove_departed(note)
    if dropped := drop_unused_images(engine.store, [PREVIEW, PHOTO.name, IMAGE.name]):
        note(f"Removed {counted(dropped, 'picture')} {_DEPARTED} from {engine.store.root.url}.")
