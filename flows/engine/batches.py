"""Cutting a partition's work into batches of bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from flows.engine.planner import Plan, Step
from flows.engine.samples import Samples
from flows.graph.sources import IMAGE_FILE, Loader, Reader, is_lit
from flows.graph.stages import resolution_of
from saliency_tasks.stage import Stage

LEAST_BYTES = 2048  # per result, which bounds the count in a batch of tiny images
PIXELS_PER_BYTE = 16  # a cautious guess for a file that has not been read
TURN_BYTES = 512 << 20  # for one image under several lights, unless a batch may have more
MOST_TWINS = 16  # files that are kept in one batch because they may be identical


class Use(IntEnum):
    """What a sample needs of a stage."""

    NOTHING = 0
    READ = 1
    COMPUTE = 2


def uses_of(step: Step) -> np.ndarray:
    return np.add(step.active.any(axis=1), step.compute.any(axis=1), dtype=np.int8)


def guessed_sizes(samples: Samples) -> np.ndarray:
    """For unread files. A mask has about the size of its image, however few its bytes."""
    sides = np.sqrt(PIXELS_PER_BYTE * samples.own.columns["length"].clip(1, 1 << 24))
    return np.where(samples.own.identified[:, None], samples.own.sizes, sides[:, None])


def pixels_of(stage: Stage, samples: Samples) -> np.ndarray:
    """For each sample, at the stage's resolution."""
    sizes = samples.own.sizes.astype(np.float32)
    scale = np.minimum(1, (resolution_of(stage) or np.inf) / sizes.max(axis=1).clip(1))
    return sizes.prod(axis=1) * scale**2


def bytes_in_flight(plan: Plan, samples: Samples) -> np.ndarray:
    """An estimate, for each sample, of the memory that its results take while its batch runs."""
    total = np.zeros(len(samples))
    for stage, step in plan.steps.items():
        each = pixels_of(stage, samples) * (1 if stage.stored else 3)
        if isinstance(stage, Loader):
            pixels = samples.files[stage.inputs[0].name].sizes.prod(axis=1, dtype=np.float32)
            # A large image is soon reduced, but takes long. Masks and maps keep their size.
            each = each + (pixels / 4 if stage.inputs[0] == IMAGE_FILE else pixels * 6)
        total += step.active.sum(axis=1) * np.maximum(each, LEAST_BYTES)
    return total


def lights_at_once(plan: Plan, samples: Samples, lights: int, most: float) -> np.ndarray:
    """For each sample. A large image at full size takes its lights in several turns."""
    lit = Plan({stage: step for stage, step in plan.steps.items() if is_lit(stage)})
    active = np.max([np.ones(len(samples)), *(s.active.sum(axis=1) for s in lit.steps.values())], 0)
    fitting = max(most, TURN_BYTES) * active // bytes_in_flight(lit, samples).clip(1)
    return np.where(fitting < active, fitting.clip(1), lights).astype(np.int32)


def new_bytes(samples: Samples) -> np.ndarray:
    """For each sample, of the files that its batch will read and hold."""
    columns = [files.columns for files in samples.files.values()]
    return np.sum([(each["length"] + 1) * each["is_new"] for each in columns], axis=0)


@dataclass(frozen=True)
class Work:
    """What the driver needs of a partition's plan. Arrays are by sample."""

    uses: dict[str, np.ndarray]  # by recipe
    costs: np.ndarray  # in bytes, and zero where there is nothing to do
    unread: np.ndarray  # what of that is for the contents of new files
    order: np.ndarray  # the rows that cost anything, with those together that belong in one batch
    may_be_twin: np.ndarray  # of the row before it in `order`
    reads_files: bool

    @classmethod
    def of(cls, plan: Plan, samples: Samples, assumed: Samples) -> "Work":
        """`plan` was made for `assumed`, in which unread files have guessed sizes."""
        first_twins, uses = samples.first_twins(), {}
        costs = bytes_in_flight(plan, assumed) + (unread := new_bytes(samples))
        packs = np.full(len(samples), -1)
        for stage, step in plan.steps.items():
            uses[stage.recipe] = np.maximum(own := uses_of(step), own[first_twins])
            costs = np.maximum(costs, LEAST_BYTES * (uses[stage.recipe] > Use.NOTHING))
            packs = np.where(packs < 0, step.packs.max(axis=1), packs)
        # By pack, so that a batch reads few. By length, since identical files have equal lengths.
        likeness = np.where(unread > 0, -unread, first_twins)
        keys = [likeness, samples.own.columns["length"], packs[first_twins]]
        order = np.lexsort([*keys, samples.reading_order()])  # a shard's neighbours come first
        order = order[costs[order] > 0]
        may_be_twin = np.diff(likeness[order], prepend=len(samples)) == 0
        reads_files = any(isinstance(stage, Reader) for stage in plan.steps)
        return cls(uses, costs, unread, order, may_be_twin, reads_files)


class Cutter:
    """Makes batches of about `most` bytes, and learns how far the guessed costs are too high."""

    def __init__(self, most: float) -> None:
        self.most, self._guessed, self._found = most, 1.0, 1.0

    def learn(self, *, guessed: float, found: float) -> None:
        self._guessed, self._found = self._guessed / 2 + guessed, self._found / 2 + found

    def cut(self, work: Work, *, fewest: int) -> Iterator[np.ndarray]:
        """In a scattered order, so that the first few are a fair sample of the job.

        There are at least `fewest`, and the last are small, so that the workers end together.
        """
        costs = work.costs[work.order]
        size = costs.sum() / max(math.ceil(costs.sum() / self.most), fewest)
        positions = np.arange(len(costs))
        first = np.maximum.accumulate(np.where(work.may_be_twin, 0, positions))
        together = np.clip(self.most // costs[first], 1, MOST_TWINS).astype(int)
        before = (np.cumsum(costs) - costs)[positions - (positions - first) % together]
        runs = np.split(work.order, np.flatnonzero(np.diff(before // size)) + 1)
        left, golden = dict(enumerate(runs)), (math.sqrt(5) - 1) / 2

        def fits(rows: np.ndarray) -> bool:
            expected = work.costs[rows].sum() * self._found / self._guessed
            return max(expected, work.unread[rows].sum()) <= self.most

        for number in np.argsort(np.arange(len(runs)) * golden % 1).tolist():
            if number in left:
                joined, width = [number], 2
                while width <= len(left) / fewest:
                    start = number - number % width
                    near = [n for n in range(start, start + width) if n in left]
                    if not fits(np.concatenate([left[n] for n in near])):
                        break
                    joined, width = near, 2 * width
                yield np.sort(np.concatenate([left.pop(n) for n in joined]))
