"""What is left to do: work back from the targets, and stop at what is stored."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np

from flows.engine.partition import Output, Partition, Sink
from flows.graph.sources import is_lit, keys_of, shelf_of
from saliency_tasks.stage import Stage, in_order


@dataclass(frozen=True)
class Step:
    """One stage's share of a plan. Arrays are (samples, lights), or (samples, 1)."""

    compute: np.ndarray
    keep: np.ndarray  # what of that to store
    packs: np.ndarray  # the indices in `pack_ids` to read from, and -1 elsewhere
    pack_ids: Sequence[str]
    sink: Sink | None

    @property
    def active(self) -> np.ndarray:
        return self.compute | (self.packs >= 0)


@dataclass
class Plan:
    steps: dict[Stage, Step] = field(default_factory=dict)  # inputs first
    reused: dict[Stage, np.ndarray] = field(default_factory=dict)  # variants, for each sample

    def reused_by_name(self, rows: np.ndarray | slice = slice(None)) -> Counter[str]:
        counts = (Counter({stage.name: int(n[rows].sum())}) for stage, n in self.reused.items())
        return sum(counts, Counter())


def make_plan(partition: Partition, outputs: Iterable[Output]) -> Plan:
    """For the pending rows. Of identical files, only the first has its results stored."""
    targets = [target for output in outputs for target in output.targets(partition)]
    first_twins, key_parts = partition.samples.first_twins(), partition.key_parts
    due = partition.due()
    sinks = {target.stage: target.sink for target in targets if target.sink}
    # Variants by stage: to be in the store; to be in hand; and needed if the store were empty.
    to_store: dict[Stage, np.ndarray] = {}
    in_hand: dict[Stage, np.ndarray] = {}
    demand: dict[Stage, np.ndarray] = {}
    for stage, wanted, sink in targets:
        wanted = wanted & due & partition.available(stage)[:, None]
        if not sink:
            wanted = _moved_to_first_twins(wanted, first_twins)
        _include(in_hand if sink else to_store, stage, wanted)
        _include(demand, stage, wanted)

    plan, keeps = Plan(), partition.kit.keeps
    for stage in reversed(in_order(demand)):
        if stage.function is None:
            continue
        nothing, shelf = np.zeros_like(demand[stage]), shelf_of(stage)
        may_be_stored = stage.stored or stage in to_store or keeps(stage)
        values, asked_for = in_hand.pop(stage, nothing), to_store.pop(stage, nothing)
        compute = values | asked_for
        packs, pack_ids = np.full(compute.shape, -1, np.int32), []
        if may_be_stored and compute.any() and not partition.is_empty(shelf):
            index = partition.index(shelf)
            packs[compute] = index.locate(keys_of(stage, key_parts, *np.nonzero(compute)))
            compute &= packs < 0
            packs[~values], pack_ids = -1, index.pack_ids
        for upstream in stage.inputs:
            _include(in_hand, upstream, compute)
            _include(demand, upstream, demand[stage])
        if may_be_stored:
            plan.reused[stage] = (demand[stage] & ~compute).sum(axis=1)
        del demand[stage]
        keep = compute if keeps(stage) else compute & asked_for
        if (step := Step(compute, keep, packs, pack_ids, sinks.get(stage))).active.any():
            plan.steps[stage] = step
    plan.steps = dict(reversed(plan.steps.items()))
    plan.reused = dict(reversed(plan.reused.items()))
    return plan


def _include(needs: dict[Stage, np.ndarray], stage: Stage, variants: np.ndarray) -> None:
    if not is_lit(stage):
        variants = np.logical_or.reduce(variants, axis=1, keepdims=True)
    needs[stage] = needs[stage] | variants if stage in needs else variants


def _moved_to_first_twins(wanted: np.ndarray, first_twins: np.ndarray) -> np.ndarray:
    is_first = first_twins == np.arange(len(first_twins))
    moved = wanted & is_first[:, None]
    np.logical_or.at(moved, first_twins[~is_first], wanted[~is_first])
    return moved
