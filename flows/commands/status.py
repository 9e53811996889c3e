"""What a store holds, and which runs have used it."""

from collections import Counter, defaultdict
from datetime import UTC, datetime
from typing import Any

from flows.errors import BadSettings
from flows.results.layout import JOB_FILE, SUMMARY_FILE
from storage.cache import Store, load_index
from storage.cache.records import list_runs
from storage.cache.store import shelf_parts
from storage.folder import Folder
from storage.folder.locations import without_query
from storage.outputs import exists


def find_store(place: str | None) -> Store:
    """From a store itself, a run's folder or a job file."""
    if place is None:
        raise BadSettings("which store? Give a run's folder, a job file, or --store")
    folder = Folder(place)
    is_job_file = without_query(place).lower().endswith(".toml")
    if not is_job_file:
        for store in (Store(folder.url), Store(f"{folder.url}/store")):
            if store.exists():
                return store
        if not exists(folder, JOB_FILE):
            raise BadSettings(f"{folder.url} is neither a store nor a run's output folder")
    from flows.results.summary import read_summary, recorded_settings
    from flows.settings import load_job

    if is_job_file:
        job = load_job(folder.url)
    else:
        details = read_summary(folder) if exists(folder, SUMMARY_FILE) else {}
        job = recorded_settings(folder, details)
    store = Store(job.store)
    store.require()
    return store


def describe_store(store: Store) -> dict[str, Any]:
    """A run that is `started` is either live, or was killed outright."""
    sizes: Counter[str] = Counter()
    for entry in (store.root / "packs").list():
        shelf, _, inside = entry.name.partition("/")
        if "/" in inside:  # a pack's file, and not a group's metadata
            sizes[shelf] += entry.size
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for name, part in shelf_parts(store):
        index = load_index(store.shelf(name), [part], may_write=False)
        counts[name].update(results=len(index.keys), packs=len(index.pack_ids))
    stages = []
    for name, count in counts.items():
        stage, _, recipe = name.rpartition("-")
        stages.append({"stage": stage, "recipe": recipe, **count, "bytes": sizes[name]})
    runs = [
        {
            "id": run.id,
            "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
            "state": run.state,
            "out": run.out,
            **run.details,
        }
        for run in list_runs(store)
    ]
    return {"store": store.root.url, "bytes": sizes.total(), "runs": runs, "stages": stages}
