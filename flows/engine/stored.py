"""Results that the driver itself wants, such as previews and training examples."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from flows.engine.partition import Gathered, Output, Partition, Target
from saliency_tasks.stage import Stage


class Stored(Output):
    """For a job of one partition. `take` gets (stage, row, light, result), perhaps twice."""

    def __init__(
        self,
        wanted: Mapping[Stage, np.ndarray],
        take: Callable[[Stage, int, int, np.ndarray], None],
    ) -> None:
        self.stages, self._wanted, self._take = list(wanted), wanted, take

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_take"}

    def targets(self, partition: Partition) -> Iterator[Target]:
        return (Target(stage, wanted[partition.rows]) for stage, wanted in self._wanted.items())

    def gather(self, partition: Partition) -> Iterable[Gathered]:
        for stage, wanted in self._wanted.items():
            rows, lights = np.nonzero(wanted)
            for found, pack, pack_rows in partition.collect(stage, rows, lights):
                for at, pack_row in zip(found, pack_rows, strict=True):
                    self._take(stage, int(rows[at]), int(lights[at]), pack[pack_row].copy())
        return ()
