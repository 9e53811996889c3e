"""The engine: identify files, produce results, and collect them from the store."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from flows.engine import identify
from flows.engine.executor import Executor
from flows.engine.planner import Plan, Target, available, make_plan
from flows.errors import RunFailed
from flows.graph.sources import LIGHT, digest_of, keys_of, shelf_of
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage, source
from storage.cache import Index, Keys, Pack, load_index

ROUNDS = 8  # of planning again after meeting damaged or moved packs


@dataclass(eq=False)
class Engine(Executor):
    keeps: Callable[[Stage], bool] = field(default=lambda stage: stage.stored, kw_only=True)
    touched: set[Stage] = field(default_factory=set, kw_only=True)  # stages that were collected
    light_editions: Mapping[Light, str] = field(default_factory=dict, kw_only=True)

    def __post_init__(self) -> None:
        self._recent_index = lru_cache(4)(self.index)

    @cached_property
    def key_parts(self) -> dict[str, Keys]:
        """A light is in no recipe, so its edition goes into its key."""
        parts = super().key_parts
        keys = parts[LIGHT.name]
        for light, edition in self.light_editions.items():
            key = digest_of(f"{light.label} {edition}".encode())
            keys[self.lights.index(light)] = key[: keys.itemsize]
        return parts

    def index(self, shelf: str) -> Index:
        return load_index(self.store.shelf(shelf), may_write=not self.read_only)

    def variants(self, rows: Any = slice(None), lights: Any = slice(None)) -> np.ndarray:
        """The `wanted` of a target, from NumPy indices of samples and lights. By default, all."""
        wanted = np.zeros((len(self.samples), len(self.lights)), bool)
        wanted[rows, lights] = True
        return wanted

    def available(self, stage: Stage) -> np.ndarray:
        """The samples that have the files for a stage, and have not failed on the way to it."""
        return available([stage], self.samples, self.failures)[stage]

    def recall(self) -> int:
        """Recognise the files that the store has seen. Returns the number that it has not."""
        index = self.index(identify.SHELF)
        for files in self.samples.files.values():
            identify.recall(files, index)
        return sum(int((f.present & ~f.identified).sum()) for f in self.samples.files.values())

    def identify(self) -> None:
        """Read the files that `recall` did not recognise."""
        for name, files in self.samples.files.items():
            unknown = files.present & ~files.identified
            unknown[self.failures.rows_at(source(name).recipe)] = False
            if unknown.any():
                self.read_files(source(name), files, unknown)

    def plan(self, targets: Sequence[Target]) -> Plan:
        return make_plan(
            targets,
            self.samples,
            self.failures,
            key_parts=self.key_parts,
            index_of=lambda stage: self.index(shelf_of(stage)),
            keeps=self.keeps,
        )

    def produce(self, targets: Sequence[Target], title: str = "Computing") -> None:
        """Compute whatever the targets need and the store lacks."""
        for attempt in range(ROUNDS):
            plan = self.plan(targets)
            if not attempt:
                self.tally.reused += plan.reused_by_name()
            if not plan.steps:
                return
            self._recent_index.cache_clear()
            if not (again := self.execute(plan, title)).any():
                return
            targets = [replace(t, wanted=t.wanted & again[:, None]) for t in targets]
        raise self._unreliable_store()

    def collect(
        self, stage: Stage, rows: np.ndarray, lights: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Pack, np.ndarray]]:
        """A stage's results for pairs of sample and light numbers, computing any that are missing.

        Yields (places among the pairs, pack, their rows in it). Failed samples are left out.
        """
        self.touched.add(stage)
        missing = np.ones(len(rows), bool)
        for _ in range(ROUNDS):
            places = np.flatnonzero(missing & self.available(stage)[rows])
            keys = keys_of(stage, self.key_parts, rows[places], lights[places])
            for found, pack, pack_rows in self._recent_index(shelf_of(stage)).read(keys):
                missing[places[found]] = False
                yield places[found], pack, pack_rows
            if not missing[places].any():
                return
            reused = self.tally.reused.copy()
            self.produce([Target(stage, self.variants(rows[missing], lights[missing]))])
            self.tally.reused = reused
            self._recent_index.cache_clear()
        raise self._unreliable_store()

    def fetch(
        self, stage: Stage, variants: Sequence[tuple[int, int]]
    ) -> dict[tuple[int, int], np.ndarray]:
        """`collect` for a few (sample, light) pairs."""
        rows, lights = np.array(variants, int).reshape(-1, 2).T
        return {
            variants[place]: pack[row].copy()
            for places, pack, pack_rows in self.collect(stage, rows, lights)
            for place, row in zip(places, pack_rows, strict=True)
        }

    def _unreliable_store(self) -> RunFailed:
        return RunFailed(
            f"results keep vanishing from {self.store.root.url}: check that every worker "
            "sees the same store, and that nothing else deletes from it"
        )
