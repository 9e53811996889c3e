"""Running batches on the workers, and keeping account of what became of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np

from flows.engine import identify
from flows.engine.batches import batch_graph, bytes_in_flight, cut
from flows.engine.dispatch import dispatch
from flows.engine.failures import Failure, Failures, NearlyAllFailed, is_hopeless
from flows.engine.naming import OutputNames
from flows.engine.planner import Plan
from flows.engine.progress import Listeners
from flows.engine.samples import Files, Samples
from flows.engine.tasks import Kit, Receipt
from flows.engine.watchdog import DEADLINE, FATAL, WorkerDied, fatal_reason
from flows.engine.workers import Graph, Workers
from flows.graph.sources import LIGHT, light_keys, shelf_of
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage
from storage.cache import Keys, Store

FAIR_SAMPLE = 6  # batches to see before giving up on a job


@dataclass
class Tally:
    """Counts of variants and seconds of work, by stage name."""

    computed: Counter[str] = field(default_factory=Counter)
    reused: Counter[str] = field(default_factory=Counter)
    seconds: dict[str, float] = field(default_factory=lambda: defaultdict(float))
    files_read: int = 0


@dataclass(eq=False)
class Executor:
    store: Store
    samples: Samples
    lights: Sequence[Light]
    workers: Workers
    batch_bytes: float | None = None
    deadline: float | None = DEADLINE
    read_only: bool = False  # for planning
    progress: Listeners = field(default_factory=Listeners)
    failures: Failures = field(default_factory=Failures)
    tally: Tally = field(default_factory=Tally)
    earlier_failures: Mapping[int, Failure] = field(default_factory=dict)  # of a finished run

    @cached_property
    def key_parts(self) -> dict[str, Keys]:
        return {**self.samples.digests(), LIGHT.name: light_keys(self.lights)}

    @cached_property
    def output_names(self) -> OutputNames:
        return OutputNames(self.samples)

    def read_files(self, origin: Stage, files: Files, unknown: np.ndarray) -> None:
        batches = cut(unknown, most=identify.FILES_PER_BATCH, slots=self._slots())
        with self.workers.share(Kit(self.store, {}, self.deadline)) as kit:
            graph = partial(identify.identify_graph, files, kit=kit, remember=not self.read_only)
            unit = f"{origin.name} files"
            for rows, result in self._run(batches, graph, "Reading", unit, unknown):
                if isinstance(result, WorkerDied):
                    self.failures.add(int(rows[0]), origin.recipe, self._fatal(files.stage))
                    continue
                identify.fill(files, rows, result.identities)
                self.tally.files_read += len(rows)
                for place, reason in result.failed.items():
                    self.failures.add(int(rows[place]), origin.recipe, Failure(files.stage, reason))

    def execute(self, plan: Plan, title: str) -> np.ndarray:
        """Run a plan. Returns the samples that must be planned again."""
        if self._leave_out_known_crashes(plan):
            return np.ones(len(self.samples), bool)
        stages = {stage.recipe: stage for stage in plan.steps}
        again = np.zeros(len(self.samples), bool)
        slots = self._slots()
        # Larger batches on larger clusters keep the scheduler's share of the work small.
        most = self.batch_bytes or np.clip(5 * slots, 96, 2560) * 2.0**20
        batches = cut(bytes_in_flight(plan, self.samples), most=most, slots=slots)
        variants = np.zeros((len(self.samples), 1), bool)
        for step in plan.steps.values():
            variants = variants | step.active
        with self.workers.share(Kit(self.store, stages, self.deadline)) as kit:
            graph = partial(
                batch_graph,
                plan,
                kit=kit,
                samples=self.samples,
                lights=self.lights,
                key_parts=self.key_parts,
                names=self.output_names.of,
            )
            for rows, result in self._run(batches, graph, title, "variants", variants.sum(axis=1)):
                if isinstance(result, WorkerDied):
                    again[rows] = self._blame(int(rows[0]), str(result), plan)
                else:
                    for recipe, receipt in result.items():
                        self._book(stages[recipe], receipt)
                    again[rows] = any(receipt.damaged for receipt in result.values())
        self.failures.spread_to_twins(self.samples.first_twin)
        return again

    def _run(
        self,
        batches: Sequence[np.ndarray],
        graph_of: Callable[[np.ndarray, str], Graph],
        title: str,
        unit: str,
        units: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, Any]]:
        """`dispatch`, with progress, and an early end if nearly everything fails."""
        unsettled = sum(map(len, batches))
        # Earlier failures say nothing about this work, and would outnumber its first batches.
        failed_before = len(self.failures.first)
        left_out = sum(not units[row] for row in self.failures.first)
        self.progress.begin(title, int(units.sum()), unit)
        try:
            results = dispatch(self.workers, batches, graph_of, self._say_awaited)
            for count, (rows, result) in enumerate(results, 1):
                yield rows, result
                self.progress.advance(int(units[rows].sum()))
                unsettled -= len(rows)
                settled = len(self.samples) - unsettled
                failed = len(self.failures.first) - failed_before
                hopeless = is_hopeless(failed=failed, out_of=settled - left_out)
                if hopeless and count >= FAIR_SAMPLE and unsettled:
                    raise self.nearly_all_failed(settled)
        finally:
            self.progress.end()

    def _book(self, stage: Stage, receipt: Receipt) -> None:
        self.tally.computed += Counter({stage.name: receipt.computed})
        self.tally.seconds[stage.name] += receipt.seconds
        for row, reason in receipt.failed.items():
            self.failures.add(row, stage.recipe, Failure(stage.name, reason))
        if receipt.damaged:
            self.store.shelf(shelf_of(stage)).drop(receipt.damaged)

    def _blame(self, row: int, task: str, plan: Plan) -> bool:
        """Fail a sample that killed its worker. Returns whether to try its other stages."""
        suspects = [stage for stage in plan.steps if task.endswith(stage.recipe[:8])]
        for stage in suspects or plan.steps:
            self.failures.add(row, stage.recipe, self._fatal(stage.name))
        return bool(suspects)

    def _leave_out_known_crashes(self, plan: Plan) -> bool:
        """Fail, untried, what the finished run found to end workers. Returns whether any was."""
        crashes = [
            (row, stage.recipe, failure)
            for row, failure in self.earlier_failures.items()
            if failure.reason.startswith(FATAL)
            for stage, step in plan.steps.items()
            if stage.name == failure.stage and step.compute[row].any()
        ]
        for crash in crashes:
            self.failures.add(*crash)
        return bool(crashes)

    def _fatal(self, stage: str) -> Failure:
        return Failure(stage, fatal_reason(self.deadline))

    def _slots(self) -> int:
        self.workers.start()
        return max(1, self.workers.slots)

    def _say_awaited(self, rows: np.ndarray, seconds: float) -> None:
        first, last = (self.samples.names[int(row)].as_py() for row in rows[[0, -1]])
        awaited = first if len(rows) == 1 else f"the batch from {first} to {last}"
        idle = "" if self.workers.slots else ", and no worker is connected"
        self.progress.note(f"Waiting for {awaited} since {seconds:.0f} s ago{idle}")

    def nearly_all_failed(self, out_of: int) -> NearlyAllFailed:
        row, failure = self.failures.commonest()
        return NearlyAllFailed(
            f"{len(self.failures.first)} of {out_of} images failed, most of them in "
            f"{failure.stage} as {self.samples.own.shown(row)} did: {failure.reason}"
        )
