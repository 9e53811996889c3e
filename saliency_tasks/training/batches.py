"""The batch of each step, which depends only on the seed and the step's number."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from math import ceil

import cv2
import numpy as np
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from saliency_tasks.arrays import Array
from saliency_tasks.training.augmentation import augment

_MOST_PROCESSES = 14  # each makes about 280 pictures a second


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train.

    Attributes:
        sides: The pictures' side, by the share of the steps at which it starts. Small pictures
            teach what an object is at a fraction of the cost, and the last ones teach its edges.
        invent: See `augment`.
    """

    epochs: float
    batch: int
    sides: dict[float, int]
    backbone_rate: float
    decoder_rate: float
    invent: bool = True


class Batches(Dataset[Array]):
    """Each is uint8 (batch, side, side, 5): the image, its mask and its closeness to an edge."""

    def __init__(self, examples: Sequence[Array], schedule: Schedule, seed: int) -> None:
        self.examples, self.schedule, self.seed = examples, schedule, seed
        self.steps = ceil(schedule.epochs * len(examples) / schedule.batch)

    def progress(self, step: int) -> float:
        return (step + 0.5) / self.steps

    def __getitem__(self, step: int) -> Array:
        size, sides, count = self.schedule.batch, self.schedule.sides, len(self.examples)
        side = sides[max(start for start in sides if start <= self.progress(step))]
        random = np.random.default_rng([self.seed, 0, step])
        batch = np.empty((size, side, side, 5), np.uint8)
        for position, picture in enumerate(batch, step * size):
            epoch, place = divmod(position, count)
            example = self.examples[_order(self.seed, epoch, count)[place]]
            image, mask = augment(example, side, random, invent=self.schedule.invent)
            # Thin parts differ most from their surroundings.
            edge = cv2.absdiff(cv2.blur(mask, (side // 28 * 2 + 1,) * 2), mask)
            cv2.merge([image, mask, edge], picture)
        return batch

    def starting_at(self, step: int, *, for_gpu: bool) -> Iterable[Tensor]:
        """A GPU leaves the cores free, so processes on them make the batches ahead of it."""
        processes = min(os.cpu_count() or 1, _MOST_PROCESSES) if for_gpu else 0
        cv2.setNumThreads(0)  # a forked process would wait for threads that it does not have
        return DataLoader(
            self,
            batch_size=None,
            sampler=range(step, self.steps),
            num_workers=processes,
            pin_memory=for_gpu,
            multiprocessing_context="fork" if processes else None,  # they share the spool's file
        )


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> Array:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)
