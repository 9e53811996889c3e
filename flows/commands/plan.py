"""What a run would compute, why, and how much it would store."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from flows.commands.job_run import JobRun
from flows.engine.batches import working_pixels
from flows.engine.engine import Engine
from flows.engine.progress import Listener
from flows.engine.tasks import Step
from flows.engine.workers import Threads
from flows.graph.sources import DIGEST_BYTES, key_part_names, keys_of, shelf_of
from flows.probing.prober import UNCHECKED
from flows.settings import Job
from saliency_tasks.registry import METHODS
from saliency_tasks.stage import Stage
from storage.cache import find_keys
from storage.cache.store import shelf_names

MOST_FILES_READ = 20_000  # beyond that, new files are taken to have new content
TYPICAL_SIZE = (300, 400)
# Stored sizes on photographs, for a stage of which the store has no example yet.
BYTES_PER_ROW = {
    "evaluate": 800,
    "boxes": 70,
    **{name: 500 for name in METHODS if "ocltp." in name},
}
BYTES_PER_PIXEL = {
    **dict.fromkeys(["load", "relight"], 2.2),
    **dict.fromkeys(["ac", "ft", "hc", "lc", "sdsp", "sddlc.iif"], 0.58),  # as grainy as the image
    **dict.fromkeys(["ca", "gbvs", "sr", "sddlc"], 0.35),
    **dict.fromkeys(["gmr", "ocltp", "rbd", "superpixels", "sddlc.colour"], 0.07),
}
USUAL_BYTES_PER_PIXEL = 0.13


def describe_plan(job: Job, listeners: Sequence[Listener] = ()) -> dict[str, Any]:
    job_run = JobRun(job, listeners, Threads())
    engine = job_run.engine
    engine.read_only = True
    if (new_files := engine.recall()) <= MOST_FILES_READ:
        engine.identify()
    else:
        _assume_new(engine)
    if engine.store.exists():  # an empty store is planned without waiting for any model
        job_run.methods = job_run.prober.settle()
    plan = engine.plan(job_run.targets())
    stored_names = {name.rpartition("-")[0] for name in shelf_names(engine.store)}
    pixels = working_pixels(engine.samples)
    computed: Counter[str] = Counter()
    owners = {stage: m.name for m in job_run.methods for stage in (m.map, m.scores, m.boxes)}
    stages = []
    for stage, step in plan.steps.items():
        if count := int(step.compute.sum()):
            computed[stage.name] += count
            stages.append(
                {
                    "stage": stage.name,
                    "method": owners.get(stage),
                    "recipe": stage.recipe,
                    "compute": count,
                    "reuse": plan.reused.get(stage, 0),
                    "bytes": _bytes(engine, stage, step, pixels),
                    "why": _why(engine, stage, step, stored_names),
                }
            )
    return {
        "images": len(engine.samples),
        "lights": len(job.lights),
        "failed": len(engine.failures.first),
        "new_files": new_files,
        "computed": dict(computed),
        "reused": dict(plan.reused_by_name()),
        "bytes": sum(row["bytes"] for row in stages),
        "stages": stages,
    }


def _assume_new(engine: Engine) -> None:
    for files in engine.samples.files.values():
        new = files.present & ~files.identified
        files.digests[new], files.sizes[new] = files.stamps[new], TYPICAL_SIZE


def _why(engine: Engine, stage: Stage, step: Step, stored_names: set[str]) -> str:
    if step.sink:
        return "its files are missing or outdated"
    if not step.keep.any():
        return "it is not stored, and a later stage needs it"
    stored = engine.index(shelf_of(stage)).keys
    if not len(stored):
        if stage.edition.startswith(UNCHECKED):
            return "it is random, or fails on the probe pictures, so it is never reused"
        if stage.edition:
            return "it has changed: it answers otherwise on the probe pictures"
        if shelf_of(stage).rpartition("-")[0] in stored_names:
            return "its parameters, version or inputs differ from those in the store"
        return "it has never run"
    keys = keys_of(stage, engine.key_parts, *np.nonzero(step.compute))
    sources = [name for name in key_part_names(stage) if name != "light"]
    explained = np.zeros(len(keys), bool)
    reasons = []
    for count, name in enumerate(sources, 1):
        prefix = f"S{count * DIGEST_BYTES}"
        unseen = (find_keys(keys.astype(prefix), stored.astype(prefix)) < 0) & ~explained
        explained |= unseen
        reasons.append((int(unseen.sum()), f"a new or changed {name}"))
    light = "a new or changed light" if engine.light_editions else "a new light"
    reasons.append((int((~explained).sum()), light))
    return ", ".join(f"{count:,} for {reason}" for count, reason in reasons if count)


def _bytes(engine: Engine, stage: Stage, step: Step, pixels: np.ndarray) -> int:
    if not (count := int(step.keep.sum())):
        return 0
    index = engine.index(shelf_of(stage))
    if index.pack_ids:
        example = sum(entry.size for entry in index.shelf.packs.list(index.pack_ids[-1]))
        return count * example // int(index.rows[-1])
    if stage.name in BYTES_PER_ROW:
        return count * BYTES_PER_ROW[stage.name]
    each = BYTES_PER_PIXEL.get(stage.name, USUAL_BYTES_PER_PIXEL)
    return int(each * (step.keep.sum(axis=1) @ pixels))
