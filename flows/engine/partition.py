"""A bounded share of a job's images, and what it can ask of the store."""

import secrets
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from flows.engine.failures import Failure, Failures
from flows.engine.samples import Samples
from flows.graph.sources import LIGHT, keys_of, light_keys, shelf_of
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage, in_order
from storage.cache import Index, Keys, Pack, Store, load_index
from storage.folder import Folder
from storage.parts import Spill, parts_holding

Variant: TypeAlias = tuple[int, int]  # the numbers of a sample and of a light
Sink: TypeAlias = Callable[[Iterator[tuple[Variant, Any]]], None]
Gathered: TypeAlias = tuple[Hashable, Any]


class Target(NamedTuple):
    """Results to end up in the store or, given a sink, to be handed to that on the worker.

    A sink may be given the same results again.
    """

    stage: Stage
    wanted: np.ndarray  # bool (samples, lights)
    sink: Sink | None = None


class Output:
    """Something that a command makes of each partition, such as scores or cut-outs."""

    stages: Sequence[Stage] = ()  # all that its targets may name

    def survey(self, images: "Images", on_worker: Callable[[Callable[[], Any]], Any]) -> None:
        """In the driver, before any partition."""

    def prepare(self, partition: "Partition") -> None:
        """Once, before planning. What it leaves in `partition.state` is divided among batches."""

    def targets(self, partition: "Partition") -> Iterable[Target]:
        """Asked of a whole partition, and of each batch once its files are read."""
        return ()

    def gather(self, partition: "Partition") -> Iterable[Gathered]:
        """Pairs of a name and either rows of a table, or a total that adds up with `+`.

        Outputs are asked in order, and none is asked while an earlier one has left rows pending.
        """
        return ()

    def conclude(self, totals: Mapping[Hashable, Any], note: Callable[[str], None]) -> None:
        """In the driver, after all partitions."""


@dataclass(frozen=True, repr=False)
class Kit:
    """What all tasks of a run share. It reaches each worker once, models and all."""

    store: Store
    lights: Sequence[Light] = (Light(),)
    deadline: float | None = None
    keeps: Callable[[Stage], bool] = lambda stage: stage.stored
    light_editions: Mapping[Light, str] = field(default_factory=dict)
    read_only: bool = False
    outputs: Sequence[Output] = ()
    depths: Collection[int] = ()  # of the parts that the store holds
    listing: Spill | None = None  # of a job that has several partitions

    @cached_property
    def stages(self) -> dict[str, Stage]:
        """By recipe, each after its inputs."""
        ends = (stage for output in self.outputs for stage in output.stages)
        return {stage.recipe: stage for stage in in_order(ends)}


@dataclass
class Tally:
    """Counts of variants and seconds of work, by stage name."""

    computed: Counter[str] = field(default_factory=Counter)
    reused: Counter[str] = field(default_factory=Counter)
    seconds: Counter[str] = field(default_factory=Counter)
    files_read: int = 0
    shelves: Counter[str] = field(default_factory=Counter)  # packs written to each

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(*(value + getattr(other, name) for name, value in vars(self).items()))


@dataclass(eq=False, repr=False)  # Dask logs the arguments of a failed task, and links hold secrets
class Partition:
    """It travels between the driver and the workers, and a batch is a selection of its rows.

    Attributes:
        part: Where its results go in the store. See `storage.parts`.
        earlier: The failures of the finished run that it is from, by row.
        state: What each output has prepared, under a name of its choice.
        parts: Where results are looked for.
        rows: For a batch, its rows in the partition.
        pending: The rows that may still lack something.
        lights_done: For each row, how many lights are behind it. See `batches.lights_at_once`.
        light_stop: For each row, the light before which its batch stops.
        newest: The last pack of each shelf at planning. Batches look at no later one.
        kit: Set by each task, since it does not travel with the partition.
    """

    part: str
    samples: Samples
    failures: Failures = field(default_factory=Failures)
    earlier: Mapping[int, Failure] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.kit: Kit
        self.state: dict[str, Any] = {}  # each value takes an array of rows as its index
        self.tally = Tally()
        self.parts: Sequence[str] = ()
        self.rows = np.arange(len(self.samples))
        self.pending = np.ones(len(self.samples), bool)
        self.lights_done = np.zeros(len(self.samples), np.int32)
        self.light_stop: np.ndarray | None = None
        self.look_again()

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "kit"}

    def __getitem__(self, rows: np.ndarray) -> "Partition":
        few = Partition(self.part, self.samples[rows])
        few.failures.copy_from(self.failures, few.rows, rows)
        failed = np.flatnonzero(np.isin(rows, list(self.earlier))).tolist()
        few.earlier = {at: self.earlier[int(rows[at])] for at in failed}
        few.lights_done = self.lights_done[rows]
        few.state = {name: each[rows] for name, each in self.state.items()}
        few.parts, few.rows, few.newest, few._look = self.parts, rows, self.newest, self._look
        return few

    def begin(self, kit: Kit) -> None:
        """Forget all of an earlier pass but its failures, and what it read of the files."""
        self.__post_init__()
        self.kit = kit
        self.parts = parts_holding(self.samples.places, {*kit.depths, len(self.part)})

    def having(self, samples: Samples) -> "Partition":
        other = copy(self)
        other.samples, other.kit = samples, self.kit
        return other

    def look_again(self) -> None:
        """Forget what the store held, since it has changed."""
        self.newest: dict[str, str] = {}
        self._look = secrets.token_hex(8)

    def index(self, shelf: str) -> Index:
        if shelf not in (indexes := _indexes_of(self._look)):
            until = self.newest.get(shelf)
            indexes[shelf] = index = load_index(
                self.kit.store.shelf(shelf),
                self.parts,
                may_write=until is None and not self.kit.read_only,
                until=until,
            )
            self.newest.setdefault(shelf, max(index.pack_ids, default=""))
        return indexes[shelf]

    def is_empty(self, shelf: str) -> bool:
        return self.newest.get(shelf) == "" or not self.index(shelf).pack_ids

    @property
    def key_parts(self) -> dict[str, Keys]:
        digests = {name: files.digests for name, files in self.samples.files.items()}
        return {**digests, LIGHT.name: light_keys(self.kit.lights, self.kit.light_editions)}

    def variants(self, rows: Any = slice(None), lights: Any = slice(None)) -> np.ndarray:
        """The `wanted` of a target, from NumPy indices of samples and lights. By default, all."""
        wanted = np.zeros((len(self.samples), len(self.kit.lights)), bool)
        wanted[rows, lights] = True
        return wanted

    def due(self) -> np.ndarray:
        """The variants that are to be planned now."""
        lights = np.arange(len(self.kit.lights))
        due = self.pending[:, None] & (lights >= self.lights_done[:, None])
        return due if self.light_stop is None else due & (lights < self.light_stop[:, None])

    def available(self, stage: Stage) -> np.ndarray:
        """The samples that have the files for a stage, and have not failed on the way to it."""
        rows = np.ones(len(self.samples), bool)
        for step in in_order([stage]):
            if step.function is None and step != LIGHT:
                rows &= self.samples.files[step.name].identified
            rows[self.failures.rows_at(step.recipe)] = False
        return rows

    def collect(
        self, stage: Stage, rows: np.ndarray, lights: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Pack, np.ndarray]]:
        """A stage's stored results for pairs of sample and light numbers.

        Yields (positions among the pairs, pack, their rows in it). A sample whose result should
        be there, and is not, becomes pending again.
        """
        missing = self.available(stage)[rows]
        keys = keys_of(stage, self.key_parts, rows, lights)
        for found in self.index(shelf_of(stage)).read(keys) if len(keys) else ():
            missing[found[0]] = False
            yield found
        self.pending[rows[missing]] = True


Loadable: TypeAlias = Partition | Callable[[Kit], Partition]


@dataclass(frozen=True)
class Images:
    """What a pass of the engine goes over.

    Attributes:
        depth: Of the parts. At 0 there is one partition, and the driver plans it.
        scratch: At any other depth, a folder that the workers reach.
        restore_links: Makes URLs whole that a run's tables hold without their secrets.
    """

    count: int
    depth: int
    partitions: Sequence[Loadable]
    scratch: Folder | None = None
    listing: Spill | None = None
    restore_links: Callable[[Samples], None] = lambda samples: None

    @classmethod
    def of(cls, partition: Partition) -> "Images":
        return cls(len(partition.samples), 0, [partition])


@lru_cache(2)
def _indexes_of(look: str) -> dict[str, Index]:
    """By shelf. All batches of a partition that reach one process share them."""
    return {}
