"""Training `neural` or `neural-large`: workers decode the images, and this process fits them."""

from dataclasses import replace
from pathlib import Path
from typing import IO

import numpy as np
import torch

from flows.commands.fit import Options
from flows.commands.job_run import JobRun
from flows.errors import BadSettings, RunFailed
from flows.graph.stages import MASK, PHOTO
from flows.settings import MethodSpec
from saliency_tasks.methods.neural import shipped_file
from saliency_tasks.stage import Stage
from saliency_tasks.training.augmentation import make_example
from saliency_tasks.training.designs import DESIGNS
from saliency_tasks.training.loop import Training
from saliency_tasks.training.onnx_file import to_onnx
from saliency_tasks.training.spool import SpooledArrays

EXAMPLE = Stage("neural.example", make_example, (PHOTO, MASK))
LOSS_NOTES = 10


class NetworkTrainer:
    weights_file = "model.onnx"

    def __init__(self, options: Options) -> None:
        has_gpu = torch.cuda.is_available()
        if options.device == "cuda" and not has_gpu:
            raise BadSettings("--device cuda: PyTorch finds no GPU on this machine")
        self.device = "cuda" if has_gpu and options.device != "cpu" else "cpu"
        self.options, self.design = options, DESIGNS[options.method]
        self.lighting = {"gain": [1.0]}
        self.shipped = MethodSpec(name="shipped", method=options.method, params=options.params)

    def fitted(self, weights: str) -> MethodSpec:
        return MethodSpec(name="fitted", method=weights, params=self.options.params)

    def train(self, job_run: JobRun, rows: np.ndarray, spool: IO[bytes], checkpoint: Path) -> bytes:
        options, design, progress = self.options, self.design, job_run.engine.progress
        examples = _examples(job_run, rows, spool)
        trained = None if options.from_backbone else shipped_file(options.method)
        schedule = design.fine_tuning(len(examples)) if trained else design.from_backbone
        schedule = replace(schedule, epochs=options.epochs or schedule.epochs)
        try:
            network = design.first_network(
                trained, backbone=options.params.get("backbone"), seed=options.seed
            )
        except ValueError as error:
            raise RunFailed(str(error)) from error
        training = Training(network, examples, schedule, checkpoint, options.seed, self.device)

        resumed = f", resuming after {training.done:,}" if training.done else ""
        progress.note(
            f"Training {options.method} on {len(examples):,} images ({self.device}): "
            f"{schedule.epochs:g} epochs in {training.steps:,} steps{resumed}."
        )
        progress.begin("Training", (training.steps - training.done) * schedule.batch, "pictures")
        losses = []
        try:
            for loss in training.run():
                losses.append(loss)
                progress.advance(schedule.batch)
                if training.done % max(training.steps // LOSS_NOTES, 1) == 0:
                    progress.note(f"Step {training.done:,}: loss {np.mean(losses):.3f}")
                    losses.clear()
        finally:
            progress.end()
        return to_onnx(network, design.side)


def _examples(job_run: JobRun, rows: np.ndarray, spool: IO[bytes]) -> SpooledArrays:
    """Those of the images that did not fail, in the order of `rows` however they are stored."""
    partition, examples = job_run.partition, SpooledArrays(spool)
    numbers = {row: number for number, row in enumerate(rows.tolist())}

    def take(stage: Stage, row: int, light: int, example: np.ndarray) -> None:
        examples[numbers[row]] = example

    job_run.fetch({EXAMPLE: partition.variants(rows, 0)}, take, "Decoding")
    if not examples:
        raise job_run.nearly_all_failed()
    if len(examples) < len(rows):  # the others are stored now, and get numbers without gaps
        return _examples(job_run, rows[partition.available(EXAMPLE)[rows]], spool)
    return examples
