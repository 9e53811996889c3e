"""Cutting a plan into batches, and a batch into a Dask graph."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from dask.task_spec import DataNode, Task, TaskRef

from flows.engine.planner import Plan
from flows.engine.samples import Samples
from flows.engine.tasks import Batch, Kit, close_batch, open_batch, run_step
from flows.engine.workers import Graph
from flows.graph.sources import IMAGE_FILE, LIGHT, Loader
from saliency_tasks.arrays import WORKING_SIDE
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage
from storage.cache import Keys

BATCHES_PER_SLOT = 3  # in a small job, so that the workers end together
LEAST_BYTES = 2048  # per result, which bounds the count in a batch of tiny images


def working_pixels(samples: Samples) -> np.ndarray:
    sizes = samples.own.sizes.astype(np.float32)
    return sizes.prod(axis=1) * np.minimum(1, WORKING_SIDE / sizes.max(axis=1).clip(1)) ** 2


def bytes_in_flight(plan: Plan, samples: Samples) -> np.ndarray:
    """An estimate, for each sample, of the memory that its results take while its batch runs."""
    working = working_pixels(samples)
    total = np.zeros(len(samples), np.float32)
    for stage, step in plan.steps.items():
        each = working * (1 if stage.stored else 3)
        if isinstance(stage, Loader):
            pixels = samples.files[stage.inputs[0].name].sizes.prod(axis=1, dtype=np.float32)
            # A large image is soon reduced, but takes long. Masks and maps keep their size.
            each = each + (pixels / 4 if stage.inputs[0] == IMAGE_FILE else pixels * 6)
        total += step.active.sum(axis=1) * np.maximum(each, LEAST_BYTES)
    return total


def cut(costs: np.ndarray, *, most: float, slots: int) -> list[np.ndarray]:
    """Runs of the rows that cost anything, each of about `most` at most.

    They come in a scattered order, so that the first few are a fair sample of the job.
    """
    rows = np.flatnonzero(costs)
    before = np.cumsum(costs[rows], dtype=np.float64) - costs[rows]
    total = float(costs.sum(dtype=np.float64))
    size = total / max(math.ceil(total / most), slots * BATCHES_PER_SLOT)
    runs = np.split(rows, np.flatnonzero(np.diff(before // size)) + 1)
    golden = (math.sqrt(5) - 1) / 2
    return [runs[n] for n in np.argsort(np.arange(len(runs)) * golden % 1)]


def batch_graph(
    plan: Plan,
    rows: np.ndarray,
    token: str,
    *,
    kit: Callable[[], Kit],
    samples: Samples,
    lights: Sequence[Light],
    key_parts: Mapping[str, Keys],
    names: Callable[[np.ndarray], list[str]],
) -> Graph:
    """One task for each stage that has work in these rows, named after the stage."""
    steps = {stage: step.for_rows(rows) for stage, step in plan.steps.items()}
    steps = {stage: step for stage, step in steps.items() if step.active.any()}
    computed = [stage for stage, step in steps.items() if step.compute.any()]
    used = {upstream for stage in computed for upstream in stage.inputs}
    files = {
        stage.name: dict(enumerate(map(samples.files[stage.name].file, rows.tolist())))
        for stage in used
        if stage.function is None and stage != LIGHT
    }
    batch = Batch(
        kit,
        rows,
        names(rows) if any(step.sink for step in steps.values()) else [],
        files,
        lights,
        {name: keys if name == LIGHT.name else keys[rows] for name, keys in key_parts.items()},
        {stage.recipe: step for stage, step in steps.items()},
    )

    def key(stage: Stage) -> tuple[str, str]:
        return f"{stage.name}-{stage.recipe[:8]}", token

    opened, closed = ("batch", token), ("receipts", token)
    tasks = [Task(opened, open_batch, DataNode(None, batch))]
    for stage in steps:
        inputs = [TaskRef(key(s)) for s in stage.inputs if s.function and stage in computed]
        tasks.append(Task(key(stage), run_step, stage.recipe, TaskRef(opened), *inputs))
    tasks.append(Task(closed, close_batch, *(TaskRef(key(s)) for s in steps if s not in used)))
    return Graph({task.key: task for task in tasks}, closed)
