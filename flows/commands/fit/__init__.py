"""Training a method, on the same stages, cache and cluster as any other job.

What differs between methods is a `Trainer`: see `fused` and `networks`.
"""

import csv
import hashlib
import io
import json
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any, Protocol

import numpy as np

from flows.commands.console import ConsoleProgress
from flows.commands.job_run import JobRun
from flows.errors import BadSettings, RunFailed
from flows.graph.sources import MASK_FILE
from flows.graph.stages import MASK
from flows.orchestration.hosting import run_as_flow
from flows.orchestration.server import prefect_server
from flows.results.layout import JOB_FILE
from flows.results.result import Result
from flows.settings import DatasetSpec, Job, MethodSpec
from saliency_tasks.arrays import WORKING_SIDE, Array, Mask
from saliency_tasks.registry import DEFAULT_METHOD, parse_method, with_paths_from
from saliency_tasks.stage import Stage
from storage.datasets.manifest import PRIVATE_LINKS
from storage.folder import Folder
from storage.folder.locations import is_url
from storage.folder.redaction import keep_private
from storage.outputs import Outputs, exists

VALIDATION_FILE = "validation.csv"
TRAINING_FILE = "training.json"
HELD_OUT = 0.1
MOST_HELD_OUT = 300
FEWEST_IMAGES = 4
VALIDATION_GAINS = [0.2, 1.0, 1.8]


@dataclass(frozen=True)
class Options:
    method: str
    params: dict[str, Any]
    seed: int
    epochs: int | None
    from_backbone: bool
    device: str


class Trainer(Protocol):
    weights_file: str
    lighting: dict[str, list[float]]  # the lights under which its examples are made
    shipped: MethodSpec

    def fitted(self, weights: str) -> MethodSpec:
        """The method that runs a weights file."""

    def train(self, job_run: JobRun, rows: np.ndarray, spool: IO[bytes], checkpoint: Path) -> bytes:
        """The content of the weights file, fitted to these samples."""


def fit(
    job: Job,
    method: str = DEFAULT_METHOD,
    *,
    seed: int = 0,
    epochs: int | None = None,
    from_backbone: bool = False,
) -> tuple[str, Result]:
    """Write weights to the job's `out`. Gives their path, and their run on the held-out images."""
    if is_url(job.out):
        raise BadSettings("weights are read from a disk: give a local --out")
    out = Folder(job.out)
    name, params = with_paths_from(".", *parse_method(method))
    options = Options(str(name), params, seed, epochs, from_backbone, job.device)
    trainer = _trainer(options)
    weights = f"{job.out}/{trainer.weights_file}"
    if exists(out, JOB_FILE) and not Path(weights).exists() and not exists(out, TRAINING_FILE):
        raise BadSettings(f"{job.out} holds another job or its results: use another --out")
    # PyTorch may train on a GPU that ONNX Runtime cannot use. Fitted and shipped see the same.
    device = "auto" if job.device == "cuda" else job.device
    job = job.model_copy(update={"device": device, "resolution": WORKING_SIDE})
    first = {"methods": [trainer.shipped], "light": [], "lighting": trainer.lighting}
    job_run = JobRun(job.model_copy(update=first), [ConsoleProgress()], whole=True)
    job_run.record.out += " (training)"  # so that `gc` keeps its examples beside the validation
    if (labelled := job_run.partition.samples.files[MASK_FILE.name].present.sum()) < FEWEST_IMAGES:
        raise BadSettings(
            f"{labelled} images have masks: give at least {FEWEST_IMAGES}, or --masks"
        )
    outputs = Outputs(out)
    outputs.check([TRAINING_FILE, VALIDATION_FILE])

    def train(rows: np.ndarray) -> None:
        training = _describe(options, job_run, rows)
        if _is_trained(out, training):
            job_run.engine.progress.note(f"{weights} was fitted to these images already.")
            return
        _refuse_blank_masks(job_run, rows)
        outputs.write(TRAINING_FILE, json.dumps(training, indent=2).encode())
        name = hashlib.sha256(json.dumps(training).encode()).hexdigest()[:12]
        checkpoint = Path(job.out, f"checkpoint-{name}.pt")
        with TemporaryFile(dir=job.out) as spool:  # the system's temporary folder may be memory
            outputs.write(trainer.weights_file, trainer.train(job_run, rows, spool, checkpoint))
        checkpoint.unlink(missing_ok=True)

    def body() -> Result:
        from flows.orchestration.flow import run_steps, step

        step("prepare", job_run.prepare)
        step("identify", lambda: job_run.fetch({}, lambda *_: None, "Reading"))
        training, held_out = _split(job_run, seed)
        step("train", lambda: train(training))
        job_run.close_record("finished")
        outputs.write(VALIDATION_FILE, _manifest(job_run, held_out))
        validation = {
            "datasets": [DatasetSpec(images=f"{job.out}/{VALIDATION_FILE}", name="validation")],
            "methods": [trainer.fitted(weights), trainer.shipped],
            "light": VALIDATION_GAINS,
            "lighting": {},
            "limit": None,
        }
        workers = job_run.engine.workers
        with JobRun(job.model_copy(update=validation), [ConsoleProgress()], workers) as scoring:
            scoring.warm_up()
            return run_steps(scoring)

    with prefect_server() as server:
        return weights, run_as_flow("saliency-fit", job_run, server, body)


def _trainer(options: Options) -> Trainer:
    if options.method == "fused":
        from flows.commands.fit.fused import FusedTrainer

        return FusedTrainer(options)
    if options.method not in ("neural", "neural-large"):
        raise BadSettings(f"fit trains neural, neural-large or fused, not {options.method}")
    try:
        from flows.commands.fit.networks import NetworkTrainer
    except ModuleNotFoundError as error:
        raise BadSettings(
            f'training {options.method} needs {error.name}: in the checkout, pip install ".[train]"'
            ". `-m fused` trains without it"
        ) from None
    return NetworkTrainer(options)


def _split(job_run: JobRun, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """By content, so that names do not matter and no copy of an image is on both sides."""
    digests = job_run.partition.samples.own.digests
    usable = np.flatnonzero(job_run.partition.available(MASK))
    distinct = usable[np.unique(digests[usable], return_index=True)[1]]
    if len(distinct) < FEWEST_IMAGES:
        raise RunFailed(f"only {len(distinct)} different images can be read with their masks")
    shuffled = sorted(
        distinct, key=lambda row: hashlib.sha256(b"%d" % seed + bytes(digests[row])).digest()
    )
    count = min(math.ceil(HELD_OUT * len(shuffled)), MOST_HELD_OUT)
    return np.array(shuffled[count:]), np.sort(shuffled[:count])


def _describe(options: Options, job_run: JobRun, rows: np.ndarray) -> dict[str, Any]:
    """What decides the weights. Equal descriptions are one training, which may be resumed."""
    samples = job_run.partition.samples
    contents = (files.digests[rows].tobytes() for files in samples.files.values())
    return {
        "method": options.method,
        "from_backbone": options.from_backbone,
        "seed": options.seed,
        "epochs": options.epochs,
        "images": len(rows),
        "data": hashlib.sha256(b"".join(contents)).hexdigest()[:32],
        "shipped": job_run.methods[0].map.recipe,
    }


def _is_trained(out: Folder, training: Mapping[str, Any]) -> bool:
    """Weights cannot be made again without their data, so those of another training are kept."""
    weights = [name for name in ("model.onnx", "weights.npz") if exists(out, name)]
    if not weights:
        return False
    with suppress(FileNotFoundError):
        if json.loads(out.read(TRAINING_FILE)) == training:
            return True
    raise BadSettings(
        f"{out.url}/{weights[0]} comes from other images or settings: use another --out, "
        "or move that file away"
    )


def mask_share(mask: Mask) -> Array:
    return np.array([np.count_nonzero(mask) / mask.size])


def _refuse_blank_masks(job_run: JobRun, rows: np.ndarray) -> None:
    stage = Stage("mask.share", mask_share, (MASK,))
    shares: set[float] = set()
    wanted = {stage: job_run.partition.variants(rows, 0)}
    job_run.fetch(wanted, lambda stage, row, light, share: shares.add(share.item()), "Computing")
    if shares in ({0}, {1}):
        raise BadSettings(
            f"every mask is all {'white' if 1 in shares else 'black'}, so there is nothing to "
            "learn: objects must be white on black"
        )


def _manifest(job_run: JobRun, held_out: np.ndarray) -> bytes:
    """The held-out images. Failed ones are listed too, to be reported."""
    partition = job_run.partition
    columns = partition.samples.own, partition.samples.files[MASK_FILE.name]
    rows = sorted({*held_out.tolist(), *partition.failures.first})
    manifest = io.StringIO()
    manifest.write(PRIVATE_LINKS)
    csv.writer(manifest).writerows(
        [("image", "mask"), *([keep_private(files.url(row)) for files in columns] for row in rows)]
    )
    return manifest.getvalue().encode()
