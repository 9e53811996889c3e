"""Training `fused`: workers measure each image's copies, and this process fits them."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np

from flows.commands.fit import Options
from flows.commands.job_run import JobRun
from flows.errors import BadSettings
from flows.graph.stages import IMAGE, MASK
from flows.settings import MethodSpec
from saliency_tasks.methods.fused.training import COPIES, EPOCHS, example, train
from saliency_tasks.stage import Stage
from saliency_tasks.training.spool import SpooledArrays


class FusedTrainer:
    weights_file = "weights.npz"
    shipped = MethodSpec(name="shipped", method="fused", params={})

    def __init__(self, options: Options) -> None:
        if options.params or options.from_backbone or options.device == "cuda":
            raise BadSettings("fused trains from nothing on the processor, and takes no parameters")
        self.options = options
        self.lighting: dict[str, list[float]] = defaultdict(list)
        for light, _ in COPIES:
            self.lighting[light.kind].append(light.level)

    def fitted(self, weights: str) -> MethodSpec:
        return MethodSpec(name="fitted", method="fused", params={"weights": weights})

    def train(self, job_run: JobRun, rows: np.ndarray, spool: IO[bytes], checkpoint: Path) -> bytes:
        """It takes minutes, so it keeps no checkpoint."""
        return train(
            _examples(job_run, rows, spool),
            seed=self.options.seed,
            epochs=self.options.epochs or EPOCHS,
            log=job_run.engine.progress.note,
        )


def _examples(job_run: JobRun, rows: np.ndarray, spool: IO[bytes]) -> list[SpooledArrays]:
    """For each image that did not fail, one example of each of its copies, written to `spool`."""
    partition, edition = job_run.partition, job_run.methods[0].map.edition
    copy_by_light: dict[Stage, dict[int, int]] = defaultdict(dict)
    for copy, (light, mirrored) in enumerate(COPIES):
        # Examples are measured by the method's own code, so they go out of date when its maps do.
        stage = replace(example(IMAGE, MASK, mirrored=mirrored), edition=edition)
        copy_by_light[stage][job_run.job.lights.index(light)] = copy
    wanted = {s: partition.variants(rows[:, None], list(at)) for s, at in copy_by_light.items()}
    examples = {row: SpooledArrays(spool) for row in rows}

    def take(stage: Stage, row: int, light: int, measured: np.ndarray) -> None:
        examples[row][copy_by_light[stage][light]] = measured

    job_run.fetch(wanted, take, "Measuring")
    complete = [copies for copies in examples.values() if len(copies) == len(COPIES)]
    if not complete:
        raise job_run.nearly_all_failed()
    return complete
