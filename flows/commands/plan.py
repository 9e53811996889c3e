"""What a run would compute, why, and how much it would store."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from flows.commands.job_run import JobRun
from flows.engine.batches import pixels_of
from flows.engine.partition import Gathered, Images, Output, Partition
from flows.engine.planner import Step, make_plan
from flows.engine.prober import UNCHECKED
from flows.engine.progress import Listener
from flows.engine.workers import Threads
from flows.graph.sources import DIGEST_BYTES, key_part_names, keys_of, shelf_of
from flows.settings import Job
from saliency_tasks.registry import METHODS
from saliency_tasks.stage import Stage, in_order
from storage.cache import find_keys
from storage.cache.store import shelf_names
from storage.folder import Folder

MOST_FILES_READ = 20_000  # beyond that, new files are taken to have new content
COUNT = "\0"  # stands for it in a reason
TYPICAL_SIZE = (300, 400)
# Stored sizes on photographs, for a stage of which the store has no example yet.
BYTES_PER_ROW = {
    "evaluate": 800,
    **dict.fromkeys(["evaluate.extra", "mask.objects", "brightness"], 70),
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


class Forecast(Output):
    """What other outputs would need, with nothing computed."""

    def __init__(self, outputs: Sequence[Output], stored_names: set[str]) -> None:
        self._outputs, self._stored_names = outputs, stored_names

    def survey(self, images: Images, on_worker: Callable[[Callable[[], Any]], Any]) -> None:
        for output in self._outputs:
            output.survey(images, on_worker)

    def prepare(self, partition: Partition) -> None:
        new = sum(files.columns["is_new"].astype(int) for files in partition.samples.files.values())
        partition.state["new files"] = new
        if np.sum(new) * 4 ** len(partition.part) > MOST_FILES_READ:
            partition.samples = partition.samples.assuming_new(TYPICAL_SIZE)

    def gather(self, partition: Partition) -> Iterator[Gathered]:
        for output in self._outputs:
            output.prepare(partition)
        partition.pending[:] = True
        plan = make_plan(partition, self._outputs)
        partition.pending[:] = False
        yield "new files", int(partition.state["new files"].sum())
        yield "reused", plan.reused_by_name()
        yield from (((stage, "reuse"), int(n.sum())) for stage, n in plan.reused.items())
        for stage, step in plan.steps.items():
            if step.compute.any():
                yield (stage, "bytes"), _bytes(partition, stage, step)
                yield (stage, "why"), _why(partition, stage, step, self._stored_names)


def describe_plan(job: Job, listeners: Sequence[Listener] = ()) -> dict[str, Any]:
    job_run = JobRun(job, listeners, Threads())
    engine = job_run.engine
    engine.kit = replace(engine.kit, read_only=True)
    with TemporaryDirectory() as scratch:
        images = job_run.scan.divide(engine, Folder(scratch))
        if job_run.store.exists():  # an empty store is planned without waiting for any model
            job_run.settle_methods()
        outputs = job_run.outputs()
        stored_names = {name.rpartition("-")[0] for name in shelf_names(job_run.store)}
        sums = engine.run(images, [Forecast(outputs, stored_names)], title="Reading")
    owners = {stage: m.name for m in job_run.methods for stage in (m.map, m.scores, m.boxes)}
    computed: Counter[str] = Counter()
    stages = []
    for stage in in_order(stage for output in outputs for stage in output.stages):
        if why := sums.totals.get((stage, "why")):
            computed[stage.name] += why.total()
            stages.append(
                {
                    "stage": stage.name,
                    "method": owners.get(stage),
                    "recipe": stage.recipe,
                    "compute": why.total(),
                    "reuse": sums.totals.get((stage, "reuse"), 0),
                    "bytes": sums.totals[stage, "bytes"],
                    "why": ", ".join(
                        text.replace(COUNT, f"{count:,}") for text, count in why.items()
                    ),
                }
            )
    return {
        "images": sums.images,
        "lights": len(job.lights),
        "failed": sums.failed,
        "new_files": sums.totals["new files"],
        "computed": dict(computed),
        "reused": dict(sums.totals["reused"]),
        "bytes": sum(row["bytes"] for row in stages),
        "stages": stages,
    }


def _why(partition: Partition, stage: Stage, step: Step, stored_names: set[str]) -> Counter[str]:
    """The variants to compute, by reason."""
    keys = keys_of(stage, partition.key_parts, *np.nonzero(step.compute))
    if step.sink:
        return Counter({"its files are missing or outdated": len(keys)})
    if not step.keep.any():
        return Counter({"it is not stored, and a later stage needs it": len(keys)})
    if not len(stored := partition.index(shelf_of(stage)).keys):
        return Counter({_why_empty(stage, stored_names): len(keys)})
    explained, reasons = np.zeros(len(keys), bool), Counter[str]()
    for count, name in enumerate((n for n in key_part_names(stage) if n != "light"), 1):
        prefix = f"S{count * DIGEST_BYTES}"
        unseen = (find_keys(keys.astype(prefix), stored.astype(prefix)) < 0) & ~explained
        explained |= unseen
        reasons[f"{COUNT} for a new or changed {name}"] = int(unseen.sum())
    light = "a new or changed light" if partition.kit.light_editions else "a new light"
    reasons[f"{COUNT} for {light}"] = int((~explained).sum())
    return +reasons


def _why_empty(stage: Stage, stored_names: set[str]) -> str:
    if stage.edition.startswith(UNCHECKED):
        return "it is random, or fails on the probe pictures, so it is never reused"
    if stage.edition:
        return "it has changed: it answers otherwise on the probe pictures"
    if shelf_of(stage).rpartition("-")[0] in stored_names:
        return "its parameters, version or inputs differ from those in the store"
    return "it has never run"


def _bytes(partition: Partition, stage: Stage, step: Step) -> int:
    if not (count := int(step.keep.sum())):
        return 0
    index = partition.index(shelf_of(stage))
    if index.pack_ids:
        example = sum(entry.size for entry in index.shelf.packs.list(index.pack_ids[-1]))
        return count * example // int(index.rows[-1])
    if stage.name in BYTES_PER_ROW:
        return count * BYTES_PER_ROW[stage.name]
    each = BYTES_PER_PIXEL.get(stage.name, USUAL_BYTES_PER_PIXEL)
    return int(each * (step.keep.sum(axis=1) @ pixels_of(stage, partition.samples)))
