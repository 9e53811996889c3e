"""Saved maps and exports: results as files, written only where missing or outdated."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice, starmap
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from flows.engine.partition import Gathered, Images, Output, Partition, Target, Variant
from flows.graph.sources import File, is_lit, keys_of
from flows.report.wording import counted
from saliency_tasks.arrays import Map, resize
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage
from storage.arrow import from_numpy
from storage.decoding import encode_png
from storage.folder import Folder
from storage.outputs.ledger import Hashes, Ledger, State, hashed, hashes_of
from storage.outputs.picture_folder import (
    Picture,
    PictureFolder,
    Survey,
    image_of,
    listing_table,
    write_pictures,
)
from storage.parts import PLACE, Spill, places_of

RELIT = "relit"  # the kind that has no folder for each method
PRUNING_A_SUBSET = (
    "--prune would remove the files of all images outside the run's limit or part: "
    "run the whole data set first"
)
SPILLED_NAMES = 1 << 17  # in memory at a time

# What to do about pictures of other images. Only a whole data set can tell which those are.
Departed: TypeAlias = Literal["count", "remove"] | None

_DEPTHS = {RELIT: 1, "crops": 3, "thumbnails": 3}  # of the folders above an image's name, if not 2
DEPARTED = "of images that have left the data set"
_KEPT = {
    "changed": ("changed by someone else", "Move one away to renew it"),
    "failed": ("of images that now fail", "Such pictures may be outdated"),
    "departed": (DEPARTED, "--prune removes such pictures"),
    "unpruned": (DEPARTED, "Someone else has changed such pictures"),
}


def map_png(saliency: Map, image: File) -> bytes:
    return encode_png(resize(saliency, (image.height, image.width)), signed=True)


class Series(NamedTuple):
    """A stage's results, each written to `<subfolder><light>/<image><extension>`."""

    stage: Stage
    subfolder: str  # "" or a method's name with a slash, and after it any size's or ratio's
    extension: str
    lights: np.ndarray
    together: Stage | None = None  # gives a list of the results of all series that name it

    def columns(self) -> dict[int, int]:
        """For the light of each result, its place among `lights`."""
        if not is_lit(self.stage):  # such as ready maps, which stand for normal light
            return {0: 0}
        return {light: column for column, light in enumerate(self.lights.tolist())}


@dataclass
class _Found:
    """What the folder held of a partition's pictures. Arrays are (samples, lights), by series."""

    ledger: Ledger
    images: np.ndarray  # their output names
    names: list[Hashes]
    states: list[np.ndarray]
    files: PictureFolder | None = None  # which a batch does not need

    def __getitem__(self, rows: np.ndarray) -> "_Found":
        names, states = ([each[rows] for each in arrays] for arrays in (self.names, self.states))
        ledger = self.ledger.only(np.concatenate([np.empty(0, np.uint64), *names], axis=None))
        return _Found(ledger, self.images[rows], names, states)


class _Work(NamedTuple):
    """What a batch has to write of one series. Arrays are (samples, lights)."""

    number: int
    sources: Hashes
    needed: np.ndarray


class Pictures(Output):
    """The folder of one kind of picture."""

    def __init__(
        self, folder: Folder, series: Sequence[Series], datasets: int, departed: Departed
    ) -> None:
        """`folder` is named after the kind, and `datasets` is how many the job has."""
        self.folder, self._depth = folder, depth_of(folder)
        # The numbers of the series that each stage is for.
        self._numbers: dict[Stage, list[int]] = {}
        for number, each in enumerate(series):
            shared = each.together
            # The fingerprint gives each of two equal methods a sink of its own.
            owner = each.subfolder.partition("/")[0] if shared else each.subfolder
            stage = replace(shared or each.stage, stored=False, fingerprint=owner)
            self._numbers.setdefault(stage, []).append(number)
        self.stages = list(self._numbers)
        self._series, self._departed = series, departed
        self._key, self._datasets = f"pictures:{hashed(folder.url)}", datasets
        self._surveyed: tuple[Survey, Spill] | None = None

    def survey(self, images: Images, on_worker: Callable[[Callable[[], Any]], Any]) -> None:
        if images.scratch:
            survey, folders = Survey(self.folder, images.depth), self._depth + (self._datasets > 1)
            self._surveyed = on_worker(partial(_spill, survey, Spill(images.scratch), folders))

    def prepare(self, partition: Partition) -> None:
        if self._surveyed:
            survey, listed = self._surveyed[0], self._surveyed[1].read(partition.part)
        else:
            listed = listing_table((survey := Survey(self.folder)).pictures())
        files = PictureFolder(survey, listed, self._depth, partition.part)
        images = partition.samples.output_names(in_place=bool(partition.part))
        found = partition.state[self._key] = _Found(
            files.ledger, np.array(images, object), [], [], files
        )
        for series in self._series:
            lights = [partition.kit.lights[number] for number in series.lights]
            starts = [self._name(series, light) for light in lights]
            names = hashes_of(f"{a}{image}{z}" for image in images for a, z in starts)
            states = files.states(names)
            found.names.append(names.reshape(len(images), len(lights)))
            found.states.append(states.reshape(len(images), len(lights)))

    def targets(self, partition: Partition) -> Iterator[Target]:
        for stage, numbers in self._numbers.items():
            wanted, work = partition.variants(rows=[]), []
            for number in numbers:
                sources = sources_of(partition, series := self._series[number])
                wanted[:, series.lights] |= (needed := self._needed(partition, number, sources))
                work.append(_Work(number, sources, needed))
            yield Target(stage, wanted, partial(self._write, partition, work))

    def replaced(self, partition: Partition) -> int:
        """How many pictures that exist are to be written again."""
        self.prepare(partition)
        states = partition.state[self._key].states
        needed = (
            self._needed(partition, n, sources_of(partition, s)) for n, s in enumerate(self._series)
        )
        return sum(int((states[n][each] != State.MISSING).sum()) for n, each in enumerate(needed))

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        found, counts = partition.state[self._key], Counter[str]()
        files, written = found.files, [np.empty(0, np.uint64)]
        for stage, number in ((s, n) for s, numbers in self._numbers.items() for n in numbers):
            needed = self._needed(partition, number, sources_of(partition, self._series[number]))
            good, states = partition.available(stage)[:, None], found.states[number]
            written.append(found.names[number][needed & good])
            counts["changed"] += int((states == State.CHANGED).sum())
            counts["failed"] += int((needed & ~good & (states != State.MISSING)).sum())
        counts["changed"] += files.settle(np.concatenate(written))
        counts["empty"] = sum(int(files.is_empty(names.ravel()).sum()) for names in found.names)
        if self._departed:
            others = files.count_others(images := hashes_of(found.images))
            if self._departed == "remove":
                counts["removed"] = files.prune(images)
                counts["unpruned"] = others - counts["removed"]
            else:
                counts["departed"] = others
        if not self._surveyed:
            files.survey.close()
        yield self._key, counts

    def conclude(self, totals: Mapping[Hashable, Any], note: Callable[[str], None]) -> None:
        if self._surveyed:
            self._surveyed[0].close()
        note_outcome(totals[self._key], self.folder, note)

    def _name(self, series: Series, light: Light) -> tuple[str, str]:
        """What stands before and after the image's name."""
        return f"{series.subfolder}{light.label}/", series.extension

    def _needed(self, partition: Partition, number: int, sources: Hashes) -> np.ndarray:
        found = partition.state[self._key]
        recorded = found.ledger.sole_rows(found.names[number].ravel())["source"]
        states, is_outdated = found.states[number], recorded.reshape(sources.shape) != sources
        return (states == State.MISSING) | ((states == State.DOUBTFUL) & is_outdated)

    def _write(
        self, partition: Partition, work: Sequence[_Work], results: Iterator[tuple[Variant, Any]]
    ) -> None:
        """On a worker."""
        found, series = partition.state[self._key], self._series[work[0].number]
        columns = series.columns()
        lights = [partition.kit.lights[light] for light in series.lights]

        def pictures(row: int, column: int, result: Any) -> Iterator[Picture]:
            contents = result if series.together else [result]
            for (number, sources, needed), content in zip(work, contents, strict=True):
                if needed[row, column]:
                    name = found.images[row].join(self._name(self._series[number], lights[column]))
                    is_listed = found.states[number][row, column] != State.MISSING
                    yield Picture(name, int(sources[row, column]), content, is_listed)

        given = ((row, columns[light], content) for (row, light), content in results)
        write_pictures(found.ledger, chain.from_iterable(starmap(pictures, given)))


def depth_of(folder: Folder) -> int:
    """How many folders stand above an image's name, in the folder of a kind."""
    return _DEPTHS.get(folder.url.rpartition("/")[2], 2)


def note_outcome(counts: Counter[str], folder: Folder, note: Callable[[str], None]) -> None:
    url = folder.url
    if counts["removed"]:
        note(f"Removed {counted(counts['removed'], 'picture')} {DEPARTED} from {url}.")
    if counts["empty"]:
        note(
            f"Left out {counted(counts['empty'], 'picture')} with no object from {url}. "
            "In boxes.parquet, such images have `found` false."
        )
    for kind, (which, advice) in _KEPT.items():
        if counts[kind]:
            note(f"Kept {counted(counts[kind], 'picture')} {which} in {url}. {advice}.")


def sources_of(partition: Partition, series: Series) -> Hashes:
    """For each picture, a hash of all that it is made from."""
    shape, recipe = (len(partition.samples), len(series.lights)), series.stage.recipe.encode()
    rows, columns = np.indices(shape).reshape(2, -1)
    keys = keys_of(series.stage, partition.key_parts, rows, series.lights[columns]).tolist()
    return hashes_of(map(recipe.__add__, keys)).reshape(shape)


def _spill(survey: Survey, spill: Spill, folders: int) -> tuple[Survey, Spill]:
    """List a folder of any size, so that each partition can read its own pictures' entries."""
    entries = survey.pictures()
    while True:
        table = listing_table(islice(entries, SPILLED_NAMES))
        places = places_of(image_of(name, folders) for name in table["name"].to_pylist())
        spill = spill.having([spill.write(table.append_column(PLACE, from_numpy(places)))])
        if len(table) < SPILLED_NAMES:
            return survey, spill
