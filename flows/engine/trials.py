"""Having a worker load each of the user's models, which the driver never does itself."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from dask.task_spec import Task

from flows.engine.dispatch import dispatch
from flows.engine.engine import Engine
from flows.engine.partition import Kit, Output
from flows.engine.watchdog import WorkerDied, watched
from flows.engine.workers import Graph
from flows.errors import BadSettings
from saliency_tasks.models.devices import GPU, on_gpu
from saliency_tasks.models.model import Findings, NeedsUsersFiles, Trials
from saliency_tasks.stage import Stage

LOADING_DEADLINES = 10  # a model may download its weights as it loads


def make_trials(engine: Engine, trials: Trials) -> None:
    """Add the findings of the wanted ones. Raises `BadSettings` if a model does not load."""
    keys = [key for key in trials.wanted if key not in trials.findings]
    if not keys:
        return
    engine.workers.start()
    (holder := Output()).stages = [Stage(key, trials.wanted[key]) for key in keys]
    with engine.workers.share(replace(engine.kit, outputs=[holder])) as kit:
        has_gpu = GPU in engine.workers.offered

        def graph_of(rows: np.ndarray, token: str) -> Graph:
            key = "trial", token
            task = Task(key, _try_out, kit, holder.stages[rows[0]].recipe, has_gpu)
            return Graph({key: task}, key, {key: {GPU: 1}} if has_gpu else {})

        def say_awaited(_: np.ndarray, seconds: float) -> None:
            engine.note_wait("a model to load", seconds)

        numbers = np.arange(len(keys))[:, None]
        results = list(dispatch(engine.workers, numbers, graph_of, say_awaited))
    for (number,), found in results:
        if isinstance(found, NeedsUsersFiles):
            # Only a trial among the user's files shows which more of them the workers need.
            try:
                found = trials.wanted[keys[number]]()
            except ValueError:
                raise BadSettings(str(found)) from None
        if isinstance(found, WorkerDied):
            raise BadSettings("a model crashes or hangs its worker as it loads: is memory short?")
        if isinstance(found, ValueError):
            raise BadSettings(str(found))
        trials.findings[keys[number]] = found


def _try_out(get_kit: Callable[[], Kit], recipe: str, has_gpu: bool) -> Findings | ValueError:
    kit = get_kit()
    with watched(kit.deadline) as renew, on_gpu(has_gpu):
        renew(LOADING_DEADLINES)
        try:
            return kit.stages[recipe]()
        except ValueError as error:
            kind = NeedsUsersFiles if isinstance(error, NeedsUsersFiles) else ValueError
            return kind(str(error))  # without its cause, which the driver may be unable to unpickle
