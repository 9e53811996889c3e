"""The output `Packed`: one kind of picture as tar or Parquet shards, kept current like files."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from flows.engine.partition import Gathered, Images, Partition
from flows.results.saved_pictures import (
    SPILLED_ROWS,
    Departed,
    KindFolder,
    Made,
    Series,
    sources_of,
)
from saliency_tasks.lighting import Light
from storage.arrow import from_numpy, to_fixed_bytes
from storage.folder import Folder
from storage.folder.members import Member
from storage.outputs.ledger import Hashes, hashed, hashes_of
from storage.outputs.shard_folder import (
    INDEX,
    Changes,
    Indexed,
    IndexRow,
    Piece,
    Pieces,
    ShardFolder,
    sample_hash,
    shard_for,
)
from storage.outputs.shard_formats import TAR, Sample
from storage.overlap import overlapped
from storage.parts import PLACE, SortedFile, Spill

# A sample in the folder: its row of an index, its shard's number, and its own in that shard.
HELD = np.dtype([*INDEX.descr, ("shard", "<i4"), ("number", "<i4")])


@dataclass
class _Found:
    """What the folder held of a partition's samples. Arrays are (samples, lights), by series."""

    images: np.ndarray  # their output names
    hashes: list[np.ndarray]
    needed: list[np.ndarray]
    held: np.ndarray  # of `HELD`, which a batch does not need
    blocked: int = 0  # samples that are needed in a shard which someone has changed

    def __getitem__(self, rows: np.ndarray) -> "_Found":
        hashes, needed = ([each[rows] for each in lists] for lists in (self.hashes, self.needed))
        return _Found(self.images[rows], hashes, needed, self.held[:0])


class Packed(KindFolder):
    """The pictures in shards. Partitions say what must change, and the driver packs it."""

    _shards: ShardFolder  # from `survey` on
    _spill: Spill | None = None  # of `HELD`, in a job of several partitions

    def __init__(
        self,
        folder: Folder,
        series: Sequence[Series],
        datasets: int,
        departed: Departed,
        ending: str = TAR,
    ) -> None:
        # Series that were made together would take turns, and leave a piece for each picture.
        apart = [each._replace(together=None) for each in series]
        super().__init__(folder, apart, datasets, departed)
        self._ending, self._pieces = ending, Pieces(folder)

    def survey(self, images: Images, on_worker: Callable[[Callable[[], Any]], Any]) -> None:
        # Shards have no folder for each light.
        self._shards = ShardFolder(self.folder, self._depth - 1, self._places)
        if images.scratch:
            self._spill = on_worker(partial(self._spilled, Spill(images.scratch)))

    def prepare(self, partition: Partition) -> None:
        if self._spill:
            held = to_fixed_bytes(self._spill.read(partition.part)["held"]).view(HELD)
        else:
            held = _joined(list(self._held()))
        images = partition.samples.output_names(in_place=bool(partition.part))
        found = _Found(np.array(images, object), [], [], held)
        for series in self._series:
            lights = [partition.kit.lights[number] for number in series.lights]
            hash_of = partial(sample_hash, series.subfolder, self._ending)
            each = (hash_of(image, light.kind, light.level) for image in images for light in lights)
            hashes = np.fromiter(each, np.uint64).reshape(len(images), len(lights))
            needed = ~np.isin(hashes ^ sources_of(partition, series), _versions(held))
            blocked = needed & self._is_blocked(found, series, hashes, needed)
            found.hashes.append(hashes)
            found.needed.append(needed & ~blocked)
            found.blocked += int(blocked.sum())
        partition.state[self._key] = found

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        found, changes = partition.state[self._key], Changes()
        held, counts, made = found.held, Counter(changed=found.blocked), set[int]()
        for name, shard, index in self._pieces.of_part(partition.part):
            # A sink may have been given the same results again.
            is_first = np.array([each not in made for each in index["sample"].tolist()])
            made.update(index["sample"].tolist())
            counts["empty"] += int((is_first & (index["size"] == 0)).sum())
            if len(wanted := np.flatnonzero(is_first & (index["size"] > 0))):
                changes.pieces.append(Piece(shard, partition.part, name, wanted))
        is_lost = np.isin(held["sample"], np.fromiter(made, np.uint64))
        for hashes, needed in zip(found.hashes, found.needed, strict=True):
            counts["failed"] += int(np.isin(hashes[needed], held["sample"][~is_lost]).sum())
        is_lost |= self._repeated(partition, found)
        is_other = ~np.isin(held["image"], hashes_of(found.images))
        if self._departed == "remove":
            is_kept = np.isin(held["shard"], self._changed(held["shard"][is_other]))
            counts["removed"] = int((is_other & ~is_kept).sum())
            counts["unpruned"] = int((is_other & is_kept).sum())
            is_lost |= is_other & ~is_kept
        elif self._departed:
            counts["departed"] = int(is_other.sum())
        lost = held[is_lost]
        for shard in np.unique(lost["shard"]).tolist():
            numbers = lost["number"][lost["shard"] == shard]
            changes.losses.append((self._shards.names[shard], numbers))
        yield self._key, counts
        yield (self._key, "changes"), changes

    def conclude(self, totals: Mapping[Hashable, Any], note: Callable[[str], None]) -> None:
        self._shards.apply(totals[self._key, "changes"])
        self._pieces.clear()
        super().conclude(totals, note)

    def _exists(self, partition: Partition, number: int) -> np.ndarray:
        found = partition.state[self._key]
        return np.isin(found.hashes[number], found.held["sample"])

    def _needed(self, partition: Partition, number: int, sources: Hashes) -> np.ndarray:
        return partition.state[self._key].needed[number]

    def _held(self) -> Iterator[np.ndarray]:
        """The rows of each shard in turn."""
        indexes = overlapped(self.folder, self._shards.index, self._shards.names, ahead=4)
        for shard, index in enumerate(indexes):
            held = np.empty(len(index), HELD)
            held[list(IndexRow._fields)] = index
            held["shard"], held["number"] = shard, np.arange(len(index))
            yield held

    def _spilled(self, spill: Spill) -> Spill:
        """The indexes of any number of shards, so that each partition can read its own rows."""

        def write(indexes: list[np.ndarray]) -> SortedFile:
            held = _joined(indexes)
            columns = {"held": held.view(f"V{HELD.itemsize}"), PLACE: held["place"]}
            return spill.write(pa.table({name: from_numpy(each) for name, each in columns.items()}))

        files, waiting, count = [], [], 0
        for index in self._held():
            waiting.append(index)
            if (count := count + len(index)) >= SPILLED_ROWS:
                files.append(write(waiting))
                waiting, count = [], 0
        return spill.having([*files, write(waiting)])

    def _changed(self, shards: np.ndarray) -> list[int]:
        names = self._shards.names
        return [n for n in np.unique(shards).tolist() if not self._shards.is_ours(names[n])]

    def _is_blocked(
        self, found: _Found, series: Series, hashes: np.ndarray, needed: np.ndarray
    ) -> np.ndarray:
        """Whether a changed shard holds a sample, or is the one in which it belongs."""
        held, names = found.held, set(self._shards.names)
        changed = self._changed(held["shard"][np.isin(held["sample"], hashes[needed])])
        blocked = np.isin(hashes, held["sample"][np.isin(held["shard"], changed)])
        rows = np.flatnonzero(needed.any(axis=1))
        shards = [series.subfolder + shard_for(i, self._ending)[0] for i in found.images[rows]]
        taken = {shard for shard in names.intersection(shards) if not self._shards.is_ours(shard)}
        blocked[rows] |= np.array([shard in taken for shard in shards], bool)[:, None]
        return blocked

    def _repeated(self, partition: Partition, found: _Found) -> np.ndarray:
        """Copies that a killed export has left. A current one stays, or else any."""
        held, pairs = found.held, zip(found.hashes, self._series, strict=True)
        current = [(hashes ^ sources_of(partition, series)).ravel() for hashes, series in pairs]
        is_old = ~np.isin(_versions(held), np.concatenate([np.empty(0, np.uint64), *current]))
        order, is_repeat = np.argsort(is_old, kind="stable"), np.ones(len(held), bool)
        is_repeat[order[np.unique(held["sample"][order], return_index=True)[1]]] = False
        return is_repeat

    def _write(self, partition: Partition, pictures: Iterator[Made]) -> None:
        found, samples = partition.state[self._key], partition.samples
        places = self._places(found.images)
        labels = pa.table(samples.labels(np.arange(len(samples)))).to_pylist()

        def indexed(picture: Made) -> tuple[str, Indexed]:
            number, row, column, source, content = picture
            series, name = self._series[number], found.images[row]
            light = partition.kit.lights[series.lights[column]]
            shard, key = shard_for(name, self._ending)
            if light != Light():
                key += f"@{light.label.replace('.', 'p')}"
            is_numbered = shard == self._ending
            member = None if is_numbered else Member.at(samples.own.url(row))
            about = IndexRow(
                sample=found.hashes[number][row, column],
                image=hashed(name),
                place=places[row],
                source=source,
                position=member.position if member else partition.rows[row],
                size=len(content),
                is_numbered=is_numbered,
            )
            sample = Sample(
                key, name, series.extension, content, light.level, light.kind, **labels[row]
            )
            return series.subfolder + shard, (about, sample)

        for shard, some in groupby(map(indexed, pictures), lambda each: each[0]):
            self._pieces.write(partition.part, shard, (each for _, each in some))


def _joined(held: list[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.empty(0, HELD), *held])


def _versions(held: np.ndarray) -> Hashes:
    """Each sample and its source in one hash, since identical images have equal sources."""
    return held["sample"] ^ held["source"]
