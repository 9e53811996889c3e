"""Saved maps and exports: results as files, written only where missing or outdated."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from flows.engine.partition import Gathered, Images, Output, Partition, Target, Variant
from flows.graph.sources import File, is_lit, keys_of
from flows.report.wording import counted
from saliency_tasks.arrays import Map, resize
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
from storage.parts import PLACE, Places, Spill, places_of

RELIT = "relit"  # the kind that has no folder for each method
PRUNING_A_SUBSET = (
    "--prune would remove the files of all images outside the run's limit or part: "
    "run the whole data set first"
)
SPILLED_ROWS = 1 << 17  # in memory at a time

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

    def folders(self, partition: Partition) -> list[str]:
        """For each of its lights, what stands before an image's name."""
        return [f"{self.subfolder}{partition.kit.lights[light].label}/" for light in self.lights]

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


class Work(NamedTuple):
    """What a batch has to write of one series. Arrays are (samples, lights)."""

    number: int
    sources: Hashes
    needed: np.ndarray


class Made(NamedTuple):
    """A picture, by the number of its series and its row and column in that one's arrays."""

    number: int
    row: int
    column: int
    source: int
    content: bytes


class KindFolder(Output, ABC):
    """The folder of one kind of picture, whether that holds files or shards."""

    def __init__(
        self, folder: Folder, series: Sequence[Series], datasets: int, departed: Departed
    ) -> None:
        """`folder` is named after the kind, and `datasets` is how many the job has."""
        self.folder, self._series, self._departed = folder, series, departed
        self._depth = _DEPTHS.get(folder.url.rpartition("/")[2], 2)
        self._has_datasets = datasets > 1
        self._key = f"{type(self).__name__}:{hashed(folder.url)}"
        # The numbers of the series that each stage is for.
        self._numbers: dict[Stage, list[int]] = {}
        for number, each in enumerate(series):
            shared = each.together
            # The fingerprint gives each of two equal methods a sink of its own.
            owner = each.subfolder.partition("/")[0] if shared else each.subfolder
            stage = replace(shared or each.stage, stored=False, fingerprint=owner)
            self._numbers.setdefault(stage, []).append(number)
        self.stages = list(self._numbers)

    def targets(self, partition: Partition) -> Iterator[Target]:
        for stage, numbers in self._numbers.items():
            wanted = partition.variants(rows=[])
            work = [self._work(partition, number) for number in numbers]
            for each in work:
                wanted[:, self._series[each.number].lights] |= each.needed
            yield Target(stage, wanted, partial(self._take, partition, work))

    def replaced(self, partition: Partition) -> int:
        """How many pictures that exist are to be written again."""
        self.prepare(partition)
        return sum(
            int((self._work(partition, number).needed & self._exists(partition, number)).sum())
            for number in range(len(self._series))
        )

    def conclude(self, totals: Mapping[Hashable, Any], note: Callable[[str], None]) -> None:
        counts, url = totals[self._key], self.folder.url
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

    @abstractmethod
    def _exists(self, partition: Partition, number: int) -> np.ndarray:
        """Which pictures of a series the folder held."""

    @abstractmethod
    def _needed(self, partition: Partition, number: int, sources: Hashes) -> np.ndarray:
        """Which pictures of a series are to be written."""

    @abstractmethod
    def _write(self, partition: Partition, pictures: Iterator[Made]) -> None:
        """On a worker."""

    def _work(self, partition: Partition, number: int) -> Work:
        sources = sources_of(partition, self._series[number])
        return Work(number, sources, self._needed(partition, number, sources))

    def _take(
        self, partition: Partition, work: Sequence[Work], results: Iterator[tuple[Variant, Any]]
    ) -> None:
        series = self._series[work[0].number]
        columns = series.columns()

        def pictures() -> Iterator[Made]:
            for (row, light), result in results:
                column, contents = columns[light], result if series.together else [result]
                for (number, sources, needed), content in zip(work, contents, strict=True):
                    if needed[row, column]:
                        yield Made(number, row, column, int(sources[row, column]), content)

        self._write(partition, pictures())

    def _places(self, images: Iterable[str]) -> Places:
        """From their output names, which begin with their data set's if the job has several."""
        return places_of(name.split("/", 1)[-1] if self._has_datasets else name for name in images)


class Pictures(KindFolder):
    """Each picture as a file."""

    _surveyed: tuple[Survey, Spill] | None = None  # in a job of several partitions

    def survey(self, images: Images, on_worker: Callable[[Callable[[], Any]], Any]) -> None:
        if images.scratch:
            survey = Survey(self.folder, images.depth)
            self._surveyed = on_worker(partial(self._spilled, survey, Spill(images.scratch)))

    def prepare(self, partition: Partition) -> None:
        if self._surveyed:
            survey, listed = self._surveyed[0], self._surveyed[1].read(partition.part)
        else:
            listed = listing_table((survey := Survey(self.folder)).pictures())
        files = PictureFolder(survey, listed, self._depth, partition.part)
        images = partition.samples.output_names(in_place=bool(partition.part))
        found = _Found(files.ledger, np.array(images, object), [], [], files)
        for series in self._series:
            starts, end = series.folders(partition), series.extension
            names = hashes_of(start + image + end for image in images for start in starts)
            found.names.append(names.reshape(len(images), len(starts)))
            found.states.append(files.states(names).reshape(len(images), len(starts)))
        partition.state[self._key] = found

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        found, counts = partition.state[self._key], Counter[str]()
        files, written = found.files, [np.empty(0, np.uint64)]
        for stage, numbers in self._numbers.items():
            good = partition.available(stage)[:, None]
            for number in numbers:
                needed = self._work(partition, number).needed
                written.append(found.names[number][needed & good])
                counts["changed"] += int((found.states[number] == State.CHANGED).sum())
                counts["failed"] += int((needed & ~good & self._exists(partition, number)).sum())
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
        super().conclude(totals, note)

    def _exists(self, partition: Partition, number: int) -> np.ndarray:
        return partition.state[self._key].states[number] != State.MISSING

    def _needed(self, partition: Partition, number: int, sources: Hashes) -> np.ndarray:
        found = partition.state[self._key]
        recorded = found.ledger.sole_rows(found.names[number].ravel())["source"]
        states, is_outdated = found.states[number], recorded.reshape(sources.shape) != sources
        return (states == State.MISSING) | ((states == State.DOUBTFUL) & is_outdated)

    def _write(self, partition: Partition, pictures: Iterator[Made]) -> None:
        found = partition.state[self._key]
        starts = [series.folders(partition) for series in self._series]

        def named(picture: Made) -> Picture:
            number, row, column, source, content = picture
            name = starts[number][column] + found.images[row] + self._series[number].extension
            is_listed = found.states[number][row, column] != State.MISSING
            return Picture(name, source, content, is_listed)

        write_pictures(found.ledger, map(named, pictures))

    def _spilled(self, survey: Survey, spill: Spill) -> tuple[Survey, Spill]:
        """List a folder of any size, so that each partition can read its own pictures' entries."""
        entries = survey.pictures()
        while True:
            table = listing_table(islice(entries, SPILLED_ROWS))
            places = self._places(image_of(name, self._depth) for name in table["name"].to_pylist())
            spill = spill.having([spill.write(table.append_column(PLACE, from_numpy(places)))])
            if len(table) < SPILLED_ROWS:
                return survey, spill


def sources_of(partition: Partition, series: Series) -> Hashes:
    """For each picture, a hash of all that it is made from."""
    shape, recipe = (len(partition.samples), len(series.lights)), series.stage.recipe.encode()
    rows, columns = np.indices(shape).reshape(2, -1)
    keys = keys_of(series.stage, partition.key_parts, rows, series.lights[columns]).tolist()
    return hashes_of(map(recipe.__add__, keys)).reshape(shape)
