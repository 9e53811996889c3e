"""The steps that take a partition as a whole: planning it, and gathering its outputs.

They run on a worker, or in the driver if the job has only one partition.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flows.engine import identify
from flows.engine.batches import Work, guessed_sizes
from flows.engine.partition import Gathered, Kit, Loadable, Partition, Tally
from flows.engine.planner import Plan, make_plan
from flows.engine.watchdog import FATAL
from flows.errors import RunFailed
from flows.graph.sources import shelf_of
from storage.cache import save_index

ROUNDS = 8  # of planning again after meeting damaged or moved packs


@dataclass(frozen=True, repr=False)
class Finished:
    """All that the driver keeps of a partition, until its tables are written."""

    images: int
    failures: pa.Table
    tally: Tally
    gathered: list[Gathered]

    def __str__(self) -> str:
        computed = ", ".join(f"{name} {count:,}" for name, count in self.tally.computed.items())
        failed = len(self.failures)
        return f"{self.images:,} images, {failed:,} failed. Computed: {computed or 'nothing'}."


def advance(kit: Kit, given: Loadable, *, is_first: bool) -> tuple[Partition, Work] | Finished:
    """Go as far as possible without computing."""
    partition = given if isinstance(given, Partition) else given(kit)
    partition.kit = kit
    if is_first:
        partition.begin(kit)
        identify.recall(partition)
        for output in kit.outputs:
            output.prepare(partition)
    for attempt in range(ROUNDS):
        if attempt or not is_first:
            partition.look_again()
        if partition.pending.any():
            work = _plan(partition, counts_reuse=is_first and not attempt)
            partition.pending[:] = False
            if len(work.order):
                return partition, work
        partition.lights_done[:] = 0
        if finished := _gather(partition):
            return finished
    raise unreliable_store(kit)


def unreliable_store(kit: Kit) -> RunFailed:
    return RunFailed(
        f"results keep vanishing from {kit.store.root.url}: check that every worker "
        "sees the same store, and that nothing else deletes from it"
    )


def _plan(partition: Partition, *, counts_reuse: bool) -> Work:
    """Unread files are taken to be unlike any in the store. Their batches will know better."""
    samples = partition.samples
    assumed = partition.having(samples.assuming_new(guessed_sizes(samples)))
    plan = make_plan(assumed, partition.kit.outputs)
    if counts_reuse:
        partition.tally.reused += plan.reused_by_name(~samples.is_new)
    if _leave_out_known_crashes(partition, plan):
        plan = make_plan(assumed, partition.kit.outputs)
    return Work.of(plan, samples, assumed.samples)


def _leave_out_known_crashes(partition: Partition, plan: Plan) -> bool:
    """Fail, untried, what the finished run found to end workers. Returns whether any was."""
    crashes = [
        (row, stage.recipe, failure)
        for row, failure in partition.earlier.items()
        if failure.reason.startswith(FATAL)
        for stage, step in plan.steps.items()
        if stage.name == failure.stage and np.any(step.compute[row])
    ]
    for crash in crashes:
        partition.failures.add(*crash)
    return bool(crashes)


def _gather(partition: Partition) -> Finished | None:
    """None if a result has gone missing from the store."""
    kit = partition.kit
    gathered: list[Gathered] = []
    for output in kit.outputs:
        gathered += output.gather(partition)
        if partition.pending.any():
            return None
    if written := partition.tally.shelves:  # a killed run may have written to the others
        for shelf in {*written, *(shelf_of(s) for s in kit.stages.values() if s.stored)}:
            save_index(kit.store.shelf(shelf), partition.part)
    failures = partition.failures.table(partition.samples)
    return Finished(len(partition.samples), failures, partition.tally, gathered)
