"""From data sets to partitions. The driver lists a small data set, and workers a large one."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.engine.engine import Engine
from flows.engine.failures import Failure, Failures
from flows.engine.partition import Images, Kit, Partition
from flows.engine.samples import FILE_COLUMNS, Files, Samples
from flows.errors import BadSettings
from flows.graph.sources import IMAGE_FILE, MASK_FILE
from flows.graph.stages import MASK, PHOTO
from flows.settings import READY_MAPS, Job, MethodSpec
from saliency_tasks.stage import source
from storage.arrow import from_numpy, to_fixed_bytes, to_flags, to_numbers
from storage.datasets import Findings, Indexes, Piece, Source, TooManyFiles, split
from storage.folder import Folder
from storage.overlap import overlapped
from storage.parts import PLACE, SortedFile, Spill, all_parts, depth_for, places_of

MOST_IMAGES = 1 << 15  # in a partition, on average
MOST_VARIANTS = 1 << 21  # of all methods together
FILES_PER_PIECE = 100_000  # that one process scans at a time
INDEXES = "shards"  # the folder of the store that holds the indexes of shards
_STAGES = {IMAGE_FILE.name: PHOTO.name, MASK_FILE.name: MASK.name}


class Scan:
    """Making one lists the data sets that are small or cut. It writes nothing and starts nothing.

    Attributes:
        subsets: For each data set that is cut: its first row, its count and, if known, its total.
        examples: The URLs of some images.
    """

    def __init__(
        self,
        sources: Mapping[str, Source],
        note: Callable[[str], None],
        *,
        variants: int,
        limit: int | None = None,
        cuts: Sequence[slice] = (),
        whole: bool = False,
    ) -> None:
        """`variants` are those of one image. `whole` asks for one partition, however large."""
        self.names, self._sources, self._note = list(sources), list(sources.values()), note
        self._most = None if whole else min(MOST_IMAGES, max(1, MOST_VARIANTS // variants))
        self.subsets: dict[str, tuple[int, int, int | None]] = {}
        self._unsaved: dict[str, bytes] = {}  # the indexes of new shards, until `divide`
        self._tables: dict[int, pa.Table] = {}
        for number, (name, each) in enumerate(sources.items()):
            cut = cuts[number] if cuts else slice(None)
            # Only a whole listing says which images are the first.
            in_one = whole or limit or cut != slice(None)
            with suppress(TooManyFiles):
                each = replace(
                    each, indexes=Indexes(each.indexes.folder, self._unsaved.__setitem__)
                )
                found = each.scan(None if in_one else FILES_PER_PIECE, enough=limit or cut.stop)
                self._say(found.findings)
                if not (count := len(table := found.table[:limit][cut])):
                    raise BadSettings(
                        f"that part of {name} has no image: change its part, or the limit"
                    )
                if count < len(found.table) or found.is_cut_short:
                    total = None if found.is_cut_short else len(found.table)
                    self.subsets[name] = cut.start or 0, count, total
                self._tables[number] = _numbered(table, number)
        for method in self._sources[0].maps if len(self._tables) == len(sources) else ():
            columns = [
                table[f"maps:{method}{end}"]
                for table in self._tables.values()
                for end in ("", "_problem")
            ]
            if all(column.null_count == len(column) for column in columns):
                raise BadSettings(f"{method} has no maps for any data set: check its folder")
        self.examples = [url for table in self._tables.values() for url in _examples(table)]
        self._has_ids = any(map(_has_ids, self._tables.values()))
        self.only_partition: Partition | None = None
        count = sum(map(len, self._tables.values()))
        if len(self._tables) == len(sources) and count <= (self._most or count):
            table = pa.concat_tables(self._tables.values())
            self.only_partition = _partition("", self.names, table, self._has_ids)

    @classmethod
    def of(cls, job: Job, note: Callable[[str], None], *, whole: bool = False) -> "Scan":
        names = [spec.name or Source(spec.images).name for spec in job.datasets]
        for name, count in Counter(map(str.casefold, names)).items():
            if count > 1:
                raise BadSettings(
                    f"two data sets are called {name!r}: give one a name in the job file"
                )
        ready = [spec for spec in job.methods if spec.method == READY_MAPS]
        indexes = Indexes(Folder(job.store) / INDEXES)
        source = partial(Source, exclude=[job.store], may_lack_maps=len(names) > 1, indexes=indexes)
        sources = {
            name: source(
                d.images, d.masks, {m.name: maps_of(m, name) for m in ready}, columns=d.columns
            )
            for name, d in zip(names, job.datasets, strict=True)
        }
        cuts = [slice(*spec.part or [None]) for spec in job.datasets]
        variants = len(job.lights) * len(job.methods)
        return cls(sources, note, variants=variants, limit=job.limit, cuts=cuts, whole=whole)

    def divide(self, engine: Engine, scratch: Folder) -> Images:
        """A listing of several partitions goes to `scratch`, which the workers must reach."""
        indexes = self._sources[0].indexes
        if (kept := indexes.folder) and not engine.kit.read_only:
            indexes = Indexes(kept, kept.write)
            list(overlapped(kept, lambda index: kept.write(*index), self._unsaved.items()))
        if self.only_partition:
            return Images.of(self.only_partition)
        listing, count = Spill(scratch), sum(map(len, self._tables.values()))
        files = [listing.write(table) for table in self._tables.values()]
        for number, each in enumerate(self._sources):
            if self._tables.pop(number, None) is None:
                listers = max(1, engine.workers.slots)
                each = replace(each, indexes=indexes)
                pieces = split(each, scratch, engine.map, FILES_PER_PIECE, listers)
                self._say(sum((piece.findings for piece in pieces), Findings()))
                calls = [partial(_spill_piece, piece, number, listing) for piece in pieces]
                written, examples, with_ids = zip(*engine.map("divide", calls), strict=True)
                files, count = [*files, *written], count + sum(piece.count for piece in pieces)
                self.examples += max(examples, key=len)
                self._has_ids |= any(with_ids)
        listing, depth = listing.having(files), depth_for(count, self._most or count)
        loaders = [partial(_load, part, self.names, self._has_ids) for part in all_parts(depth)]
        if not depth:  # few images, in shards too large for the driver to stream
            return Images.of(loaders[0](replace(engine.kit, listing=listing)))
        return Images(count, depth, loaders, scratch, listing)

    def _say(self, findings: Findings) -> None:
        for text in findings.notes():
            self._note(text)


def maps_of(spec: MethodSpec, dataset: str) -> str:
    """The folder of a method's ready maps."""
    return spec.params["folder"].replace("{dataset}", dataset)


def _spill_piece(piece: Piece, dataset: int, listing: Spill) -> tuple[SortedFile, list[str], bool]:
    table = _numbered(piece.scan().table, dataset)
    return listing.write(table), _examples(table), _has_ids(table)


def _has_ids(table: pa.Table) -> bool:
    return table["id"].null_count < len(table)


def _numbered(table: pa.Table, dataset: int) -> pa.Table:
    table = table.append_column("dataset", from_numpy(np.full(len(table), dataset, np.int16)))
    return table.append_column(PLACE, from_numpy(places_of(table["name"].to_pylist())))


def _examples(table: pa.Table) -> list[str]:
    return list(filter(None, table.column(1)[:100].to_pylist()))


def _load(part: str, dataset_names: Sequence[str], has_ids: bool, kit: Kit) -> Partition:
    assert kit.listing
    table = kit.listing.read(part).sort_by([("dataset", "ascending"), ("name", "ascending")])
    return _partition(part, dataset_names, table, has_ids)


def _partition(
    part: str, dataset_names: Sequence[str], table: pa.Table, has_ids: bool
) -> Partition:
    """With the failures that show in a listing already."""
    files, failures = {}, Failures()
    for role in (n.removesuffix("_stamp") for n in table.column_names[2:-3:4]):
        stage = _STAGES.get(role, role.removeprefix("maps:"))
        present, problems = to_flags(pc.is_valid(table[role])), table[f"{role}_problem"]
        has_problem = to_flags(pc.is_valid(problems))
        columns = np.zeros(len(table), FILE_COLUMNS)
        columns["stamp"] = to_fixed_bytes(table[f"{role}_stamp"])
        columns["length"] = np.where(present, to_numbers(table[f"{role}_bytes"], np.int64), -1)
        columns["is_new"] = present & ~has_problem
        files[role] = Files(stage, table[role], columns)
        for row in np.flatnonzero(has_problem).tolist():
            failure = Failure("scan" if role == IMAGE_FILE.name else stage, problems[row].as_py())
            failures.add(row, source(role).recipe, failure)
    datasets, places = to_numbers(table["dataset"], np.int16), to_numbers(table[PLACE], np.uint64)
    ids = table["id"] if has_ids else None
    samples = Samples(table["name"], dataset_names, datasets, places, files, ids)
    return Partition(part, samples, failures)
