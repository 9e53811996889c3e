"""Training the weights of `fused`, on the same stages, cache and cluster as any other job."""

import csv
import hashlib
import io
import math
from collections import defaultdict
from tempfile import TemporaryFile
from typing import IO

import numpy as np

from flows.console import ConsoleProgress
from flows.engine.planner import Target
from flows.engine.sources import MASK_FILE
from flows.errors import BadSettings, RunFailed
from flows.job_run import JobRun
from flows.orchestration.hosting import run_as_flow
from flows.orchestration.server import prefect_server
from flows.results.files import JOB_FILE
from flows.results.result import Result
from flows.settings import DatasetSpec, Job, MethodSpec
from flows.stages import IMAGE, MASK
from saliency_tasks.methods.fused.training import COPIES, EPOCHS, SpooledCopies, example, train
from saliency_tasks.stage import Stage
from storage.folder import Folder
from storage.outputs import claim_files, exists

WEIGHTS_FILE = "weights.npz"
VALIDATION_FILE = "validation.csv"
HELD_OUT = 0.1
FEWEST_IMAGES = 4
VALIDATION_GAINS = [0.2, 1.0, 1.8]
SHIPPED = MethodSpec(name="shipped", method="fused")


def fit(job: Job, *, seed: int = 0, epochs: int | None = None) -> Result:
    """Write weights to the job's `out`. The result is their run on the held-out images."""
    if "://" in job.out:
        raise BadSettings("weights are read from a disk: give a local --out")
    if exists(out := Folder(job.out), JOB_FILE) and not exists(out, WEIGHTS_FILE):
        raise BadSettings(f"{job.out} holds another job or its results: use another --out")
    lighting = defaultdict(list)
    for light, _ in COPIES:
        lighting[light.kind].append(light.level)
    job_run = JobRun(
        job.model_copy(update={"methods": [SHIPPED], "light": [], "lighting": lighting}),
        [ConsoleProgress()],
    )
    job_run.record.out += " (training)"  # so that `gc` keeps its examples beside the validation
    if (labelled := job_run.engine.samples.files[MASK_FILE.name].present.sum()) < FEWEST_IMAGES:
        raise BadSettings(
            f"{labelled} images have masks: give at least {FEWEST_IMAGES}, or --masks"
        )
    claim_files(job_run.out, [WEIGHTS_FILE, VALIDATION_FILE])

    def body() -> Result:
        from flows.orchestration.flow import run_steps, step

        step("identify", job_run.identify)
        training, held_out = _split(job_run, seed)
        note = job_run.engine.progress.note
        with TemporaryFile(dir=job.out) as spool:  # the system's temporary folder may be memory
            examples = step("examples", lambda: _examples(job_run, training, spool))
            weights = step(
                "train", lambda: train(examples, seed=seed, epochs=epochs or EPOCHS, log=note)
            )
        job_run.out.write(WEIGHTS_FILE, weights)
        job_run.close_record("finished")
        validation = _validation_job(job, job_run, held_out)
        with JobRun(validation, [ConsoleProgress()], job_run.engine.workers) as scoring:
            scoring.warm_up()
            return run_steps(scoring)

    with prefect_server() as server:
        return run_as_flow("saliency-fit", job_run, server, body)


def _split(job_run: JobRun, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """By content, so that names do not matter and no copy of an image is on both sides."""
    digests = job_run.engine.samples.own.digests
    usable = np.flatnonzero(job_run.engine.available(MASK))
    distinct = usable[np.unique(digests[usable], return_index=True)[1]]
    if len(distinct) < FEWEST_IMAGES:
        raise RunFailed(f"only {len(distinct)} different images can be read with their masks")
    shuffled = sorted(
        distinct, key=lambda row: hashlib.sha256(b"%d" % seed + digests[row]).digest()
    )
    count = math.ceil(HELD_OUT * len(shuffled))
    return np.array(shuffled[count:]), np.sort(shuffled[:count])


def _examples(job_run: JobRun, rows: np.ndarray, spool: IO[bytes]) -> list[SpooledCopies]:
    """For each image that did not fail, one example of each of its copies, written to `spool`."""
    engine = job_run.engine
    copy_by_light: dict[Stage, dict[int, int]] = defaultdict(dict)
    for copy, (light, mirrored) in enumerate(COPIES):
        copy_by_light[example(IMAGE, MASK, mirrored=mirrored)][engine.lights.index(light)] = copy
    targets = [
        Target(stage, engine.variants(rows[:, None], list(lights)))
        for stage, lights in copy_by_light.items()
    ]
    job_run.protect(list(copy_by_light))
    engine.produce(targets, "Measuring")

    examples = {row: SpooledCopies(spool) for row in rows}
    for target in targets:
        images, lights = np.nonzero(target.wanted)
        for places, pack, pack_rows in engine.collect(target.stage, images, lights):
            for row, light, pack_row in zip(images[places], lights[places], pack_rows, strict=True):
                examples[row][copy_by_light[target.stage][light]] = pack[pack_row]
    complete = [copies for copies in examples.values() if len(copies) == len(COPIES)]
    if not complete:
        raise engine.nearly_all_failed(len(engine.samples))
    return complete


def _validation_job(job: Job, job_run: JobRun, held_out: np.ndarray) -> Job:
    """The new weights beside the shipped ones. Failed images are listed too, to be reported."""
    engine = job_run.engine
    images, masks = engine.samples.own, engine.samples.files[MASK_FILE.name]
    rows = sorted({*held_out.tolist(), *engine.failures.first})
    manifest = io.StringIO()
    csv.writer(manifest).writerows(
        [("image", "mask"), *((images.url(r), masks.url(r)) for r in rows)]
    )
    job_run.out.write(VALIDATION_FILE, manifest.getvalue().encode())
    fitted = MethodSpec(
        name="fitted", method="fused", params={"weights": f"{job.out}/{WEIGHTS_FILE}"}
    )
    return job.model_copy(
        update={
            "datasets": [DatasetSpec(images=f"{job.out}/{VALIDATION_FILE}", name="validation")],
            "methods": [fitted, SHIPPED],
            "light": VALIDATION_GAINS,
            "lighting": {},
            "limit": None,
        }
    )
