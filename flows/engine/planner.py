"""What is left to do: work back from the targets, and stop at what is stored."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from flows.engine.failures import Failures
from flows.engine.samples import Samples
from flows.engine.tasks import Sink, Step
from flows.graph.sources import is_lit, keys_of
from saliency_tasks.stage import Stage, in_order
from storage.cache import Index, Keys


@dataclass(frozen=True)
class Target:
    """Results to end up in the store or, given a sink, to be handed to that."""

    stage: Stage
    wanted: np.ndarray  # bool (samples, lights)
    sink: Sink | None = None


@dataclass
class Plan:
    steps: dict[Stage, Step] = field(default_factory=dict)  # inputs first
    reused: dict[Stage, int] = field(default_factory=dict)  # variants that the store spares

    def reused_by_name(self) -> Counter[str]:
        return sum((Counter({stage.name: n}) for stage, n in self.reused.items()), Counter())


def available(
    stages: Sequence[Stage], samples: Samples, failures: Failures
) -> dict[Stage, np.ndarray]:
    """For the stages and all above them: the samples that have the files and have not failed."""
    possible: dict[Stage, np.ndarray] = {}
    for stage in in_order(stages):
        files = samples.files.get(stage.name) if stage.function is None else None
        rows = files.identified if files else np.ones(len(samples), bool)
        for upstream in stage.inputs:
            rows &= possible[upstream]
        rows[failures.rows_at(stage.recipe)] = False
        possible[stage] = rows
    return possible


def make_plan(
    targets: Sequence[Target],
    samples: Samples,
    failures: Failures,
    *,
    key_parts: Mapping[str, Keys],
    index_of: Callable[[Stage], Index],
    keeps: Callable[[Stage], bool],
) -> Plan:
    possible = available([target.stage for target in targets], samples, failures)
    is_original = samples.first_twin == np.arange(len(samples))
    sinks = {target.stage: target.sink for target in targets if target.sink}
    # Variants by stage: to be in the store; to be in hand; and needed if the store were empty.
    to_store: dict[Stage, np.ndarray] = {}
    in_hand: dict[Stage, np.ndarray] = {}
    demand: dict[Stage, np.ndarray] = {}
    for target in targets:
        wanted = target.wanted & possible[target.stage][:, None]
        if not target.sink:
            wanted = _moved_to_originals(wanted, samples.first_twin, is_original)
        _include(in_hand if target.sink else to_store, target.stage, wanted)
        _include(demand, target.stage, wanted)

    plan = Plan()
    for stage in reversed(possible):
        if stage.function is None:
            continue
        nothing = np.zeros_like(demand[stage])
        may_be_stored = stage.stored or stage in to_store or keeps(stage)
        values, asked_for = in_hand.pop(stage, nothing), to_store.pop(stage, nothing)
        compute = values | asked_for
        packs, pack_ids = None, []
        if may_be_stored and compute.any() and (index := index_of(stage)).pack_ids:
            packs, pack_ids = np.full(compute.shape, -1, np.int32), index.pack_ids
            packs[compute] = index.locate(keys_of(stage, key_parts, *np.nonzero(compute)))
            compute &= packs < 0
            packs[~values] = -1
        for upstream in stage.inputs:
            _include(in_hand, upstream, compute)
            _include(demand, upstream, demand[stage])
        if may_be_stored:
            plan.reused[stage] = int((demand[stage] & ~compute).sum())
        del demand[stage]
        keep = compute if keeps(stage) else compute & asked_for
        step = Step.of(compute, keep, packs, pack_ids, sinks.get(stage))
        if step.active.any():
            plan.steps[stage] = step
    plan.steps = dict(reversed(plan.steps.items()))
    plan.reused = dict(reversed(plan.reused.items()))
    return plan


def _include(needs: dict[Stage, np.ndarray], stage: Stage, variants: np.ndarray) -> None:
    if not is_lit(stage):
        variants = np.logical_or.reduce(variants, axis=1, keepdims=True)
    needs[stage] = needs[stage] | variants if stage in needs else variants


def _moved_to_originals(
    wanted: np.ndarray, first_twin: np.ndarray, is_original: np.ndarray
) -> np.ndarray:
    moved = wanted & is_original[:, None]
    np.logical_or.at(moved, first_twin[~is_original], wanted[~is_original])
    return moved
