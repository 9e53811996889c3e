"""`summary.json`."""

import json
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np

from flows.engine.engine import Engine
from flows.errors import BadSettings
from flows.graph.methods import Method
from flows.graph.sources import MASK_FILE
from flows.results.layout import JOB_FILE, SCORES_FILE, SUMMARY_FILE
from flows.results.scores import Group
from flows.settings import Job
from flows.settings.job_files import read_job_file, recorded_job
from storage.folder import Folder
from storage.outputs import Draft, exists, write_json

DISTRIBUTION = "saliency-flows"


def summarise(
    engine: Engine, methods: Sequence[Method], groups: Sequence[Group], seconds: float
) -> dict[str, Any]:
    samples, tally = engine.samples, engine.tally
    masks = np.bincount(samples.datasets, samples.files[MASK_FILE.name].present)
    sizes = zip(samples.dataset_names, np.bincount(samples.datasets), masks, strict=True)
    return {
        "version": version(DISTRIBUTION),
        "images": len(samples),
        "failed": len(engine.failures.first),
        "seconds": round(seconds, 2),
        "computed": dict(+tally.computed),
        "reused": dict(+tally.reused),
        "stretch": methods[0].scores.params["stretch"],
        "files_identified": tally.files_read,
        "stage_seconds": {name: round(spent, 3) for name, spent in tally.seconds.items()},
        "datasets": [
            {"name": name, "images": int(n), "masks": int(m), "subset": samples.subsets.get(name)}
            for name, n, m in sizes
        ],
        "methods": [
            {"name": method.name, "stage": method.map.name, "recipe": method.map.recipe}
            for method in methods
        ],
        "scores": [{**g.summary(), "subset": samples.subsets.get(g.dataset)} for g in groups],
    }


def write_summary(draft: Draft, details: dict[str, Any]) -> None:
    """After the tables, whose digests it gains, so that a reader knows them for its own."""
    details["tables"] = {name: d for name, d in draft.digests().items() if name != JOB_FILE}
    write_json(draft, SUMMARY_FILE, details)


def read_summary(folder: Folder) -> dict[str, Any]:
    try:
        return json.loads(folder.read(SUMMARY_FILE))
    except FileNotFoundError:
        was_cut_short = exists(folder, SCORES_FILE)
        advice = (
            "run its job again, as it was interrupted" if was_cut_short else "give a run's --out"
        )
        raise BadSettings(f"{folder.url} holds no finished run: {advice}") from None
    except json.JSONDecodeError:
        raise BadSettings(
            f"{folder.url}/{SUMMARY_FILE} is damaged: delete it, and run the job again"
        ) from None


def recorded_settings(folder: Folder, details: Mapping[str, Any]) -> Job:
    """Those that the run had, whatever has become of its `job.toml` since."""
    url = f"{folder.url}/{JOB_FILE}"
    if "job" not in details and not exists(folder, JOB_FILE):
        raise BadSettings(f"{folder.url} has no {JOB_FILE}: give the --out of `saliency run`")
    job = recorded_job(details.get("job") or read_job_file(url), url)
    # The folder may have been moved, and a store inside it with it.
    store = job.store
    if store.startswith(f"{job.out}/"):
        store = folder.url + store.removeprefix(job.out)
    return job.model_copy(update={"out": folder.url, "store": store})
