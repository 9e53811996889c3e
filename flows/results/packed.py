"""The output `Packed`: one kind of picture as tar or Parquet shards, kept current like files."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from flows.engine.partition import Gathered, Images, Output, Partition, Target, Variant
from flows.results.saved_pictures import (
    SPILLED_NAMES,
    Departed,
    Series,
    depth_of,
    note_outcome,
    sources_of,
)
from saliency_tasks.lighting import Light
from storage.arrow import from_numpy, to_fixed_bytes
from storage.folder import Folder
from storage.folder.members import Member
from storage.outputs.ledger import hashed, hashes_of
from storage.outputs.shard_folder import (
    INDEX,
    Changes,
    Indexed,
    Piece,
    Pieces,
    ShardFolder,
    sample_hash,
    shard_for,
)
from storage.outputs.shard_formats import TAR, Sample
from storage.overlap import overlapped
from storage.parts import PLACE, Places, Spill, places_of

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


class Packed(Output):
    """Takes what `Pictures` takes. Partitions say what must change, and the driver packs it."""

    _shards: ShardFolder  # from `survey` on

    def __init__(
        self,
        folder: Folder,
        series: Sequence[Series],
        datasets: int,
        departed: Departed,
        ending: str = TAR,
    ) -> None:
        self.folder, self._series, self._departed, self._ending = folder, series, departed, ending
        # The fingerprint gives each of two equal methods a sink of its own.
        self.stages = [replace(s.stage, stored=False, fingerprint=s.subfolder) for s in series]
        self._key, self._pieces = f"shards:{hashed(folder.url)}", Pieces(folder)
        self._has_datasets = datasets > 1
        self._spill: Spill | None = None

    def survey(self, images: Images, on_worker: Callable[[Callable[[], Any]], Any]) -> None:
        self._shards = ShardFolder(self.folder, depth_of(self.folder) - 1)
        if images.scratch:
            self._spill = on_worker(partial(self._spilled, Spill(images.scratch)))

    def prepare(self, partition: Partition) -> None:
        if self._spill:
            held = to_fixed_bytes(self._spill.read(partition.part)["held"]).view(HELD)
        else:
            held = np.concatenate([np.empty(0, HELD), *self._held()])
        images = partition.samples.output_names(in_place=bool(partition.part))
        found = partition.state[self._key] = _Found(np.array(images, object), [], [], held)
        for series in self._series:
            lights = [partition.kit.lights[number] for number in series.lights]
            start = series.subfolder, self._ending
            each = (
                sample_hash(*start, i, light.kind, light.level) for i in images for light in lights
            )
            hashes = np.fromiter(each, np.uint64).reshape(len(images), len(lights))
            # Equal sources alone would not do: identical images have them.
            needed = ~np.isin(
                hashes ^ sources_of(partition, series), held["sample"] ^ held["source"]
            )
            blocked = needed & self._is_blocked(found, series, hashes, needed)
            found.hashes.append(hashes)
            found.needed.append(needed & ~blocked)
            found.blocked += int(blocked.sum())

    def replaced(self, partition: Partition) -> int:
        """How many samples that exist are to be written again."""
        self.prepare(partition)
        found = partition.state[self._key]
        wanted = (hashes[needed] for hashes, needed in zip(found.hashes, found.needed, strict=True))
        return sum(int(np.isin(each, found.held["sample"]).sum()) for each in wanted)

    def targets(self, partition: Partition) -> Iterator[Target]:
        for number, (stage, series) in enumerate(zip(self.stages, self._series, strict=True)):
            wanted = partition.variants(rows=[])
            wanted[:, series.lights] = partition.state[self._key].needed[number]
            yield Target(stage, wanted, partial(self._write, partition, number))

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
        for shard in np.unique((lost := held[is_lost])["shard"]).tolist():
            changes.losses.append(
                (self._shards.names[shard], lost["number"][lost["shard"] == shard])
            )
        yield self._key, counts
        yield (self._key, "changes"), changes

    def conclude(self, totals: Mapping[Hashable, Any], note: Callable[[str], None]) -> None:
        self._shards.apply(totals[self._key, "changes"])
        self._pieces.clear()
        note_outcome(totals[self._key], self.folder, note)

    def _held(self) -> Iterator[np.ndarray]:
        index_of = partial(self._shards.index, places_of=self._places)
        for shard, index in enumerate(overlapped(self.folder, index_of, self._shards.names, 4)):
            held = np.empty(len(index), HELD)
            held[list(HELD.names or ())[:-2]] = index
            held["shard"], held["number"] = shard, np.arange(len(index))
            yield held

    def _spilled(self, spill: Spill) -> Spill:
        """The indexes of any number of shards, so that each partition can read its own rows."""
        indexes, is_last = self._held(), False
        while not is_last:
            some, count = [np.empty(0, HELD)], 0
            while count < SPILLED_NAMES and not (is_last := (index := next(indexes, None)) is None):
                some.append(index)
                count += len(index)
            held = np.concatenate(some)
            columns = {"held": held.view(f"V{HELD.itemsize}"), PLACE: held["place"]}
            table = pa.table({name: from_numpy(column) for name, column in columns.items()})
            spill = spill.having([spill.write(table)])
        return spill

    def _places(self, names: Sequence[str]) -> Places:
        return places_of(name.partition("/")[2] if self._has_datasets else name for name in names)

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
        is_old = ~np.isin(
            held["sample"] ^ held["source"], np.concatenate([held["sample"][:0], *current])
        )
        order, is_repeat = np.argsort(is_old, kind="stable"), np.ones(len(held), bool)
        is_repeat[order[np.unique(held["sample"][order], return_index=True)[1]]] = False
        return is_repeat

    def _write(
        self, partition: Partition, number: int, results: Iterator[tuple[Variant, bytes]]
    ) -> None:
        """On a worker."""
        found, series, samples = partition.state[self._key], self._series[number], partition.samples
        columns = series.columns()
        sources, places = sources_of(partition, series), self._places(found.images)
        labels = pa.table(samples.labels(np.arange(len(samples)))).to_pylist()

        def indexed(row: int, column: int, content: bytes) -> tuple[str, Indexed]:
            name, light = found.images[row], partition.kit.lights[series.lights[column]]
            shard, key = shard_for(name, self._ending)
            key += "" if light == Light() else f"@{light.label.replace('.', 'p')}"
            member = (
                None if (is_numbered := shard == self._ending) else Member.at(samples.own.url(row))
            )
            position = member.position if member else partition.rows[row]
            hashes = found.hashes[number][row, column], hashed(name), places[row]
            about = *hashes, sources[row, column], position, len(content), is_numbered
            sample = Sample(
                key, name, series.extension, content, light.level, light.kind, **labels[row]
            )
            return series.subfolder + shard, (about, sample)

        made = (indexed(row, columns[light], content) for (row, light), content in results)
        for shard, some in groupby(made, lambda each: each[0]):
            self._pieces.write(partition.part, shard, (each for _, each in some))
