"""`summary.json` and `curves.parquet`, from the totals of all partitions."""

import json
import time
from collections.abc import Mapping, Sequence
from importlib.metadata import version
from typing import Any

from flows.engine.engine import Sums
from flows.engine.scanning import Scan
from flows.errors import BadSettings
from flows.results.inventory import COUNTS
from flows.results.layout import CURVES_FILE, JOB_FILE, SCORES_FILE, SUMMARY_FILE
from flows.results.scores import Scores, curves_table
from flows.results.subsets import subset_text
from flows.settings import Job
from flows.settings.job_files import read_job_file, recorded_job
from saliency_tasks.lighting import Light
from storage.folder import Folder
from storage.outputs import Draft, exists, write_json, write_parquet

DISTRIBUTION = "saliency-flows"


def summarise(
    sums: Sums, scan: Scan, scores: Scores, lights: Sequence[Light], draft: Draft
) -> dict[str, Any]:
    """Write the curves, and return the summary. The pass had `scores` and an `Inventory`."""
    sizes, masks = (dict(zip(scan.names, row, strict=True)) for row in sums.totals[COUNTS].tolist())
    groups, tally = scores.groups(sums.totals, sizes, lights), sums.tally
    write_parquet(draft, CURVES_FILE, curves_table(groups))
    subsets = {name: subset_text(*cut) for name, cut in scan.subsets.items()}
    return {
        "version": version(DISTRIBUTION),
        "images": sums.images,
        "failed": sums.failed,
        "seconds": None,
        "partitions": sums.partitions,
        "computed": dict(+tally.computed),
        "reused": dict(+tally.reused),
        "stretch": scores.methods[0].scores.params["stretch"],
        "files_identified": tally.files_read,
        "stage_seconds": {name: round(spent, 3) for name, spent in tally.seconds.items()},
        "datasets": [
            {"name": name, "images": sizes[name], "masks": masks[name], "subset": subsets.get(name)}
            for name in scan.names
        ],
        "methods": [
            {"name": method.name, "stage": method.map.name, "recipe": method.map.recipe}
            for method in scores.methods
        ],
        "scores": [{**group.summary(), "subset": subsets.get(group.dataset)} for group in groups],
    }


def write_summary(draft: Draft, details: dict[str, Any], started: float) -> None:
    """After the tables, whose digests it gains, so that a reader knows them for its own."""
    details["seconds"] = round(time.time() - started, 2)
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
            f"{folder.url}/{SUMMARY_FILE} is damaged: move it away, and run the job again"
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
