"""From a job's data sets and folders of ready maps to its samples."""

from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.engine.failures import Failure, Failures
from flows.engine.samples import Files, Samples
from flows.errors import BadSettings
from flows.graph.sources import IMAGE_FILE, MASK_FILE
from flows.graph.stages import MASK, PHOTO, ready_maps
from flows.results.subsets import subset_text
from flows.settings.job import READY_MAPS, Job, MethodSpec
from saliency_tasks.stage import Stage
from storage.arrow import to_flags
from storage.datasets import Source


def scan_job(job: Job, note: Callable[[str], None]) -> tuple[Samples, Failures]:
    """The samples, and the failures that show in a listing already."""
    names = [spec.name or Source(spec.images).name for spec in job.datasets]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            raise BadSettings(f"two data sets are called {name!r}: give one a name in the job file")
    ready = {s.name: folders_of_maps(s, names) for s in job.methods if s.method == READY_MAPS}
    found = [
        Source(d.images, d.masks, {m: at[n] for m, at in ready.items()}, [job.store]).scan()
        for n, d in enumerate(job.datasets)
    ]
    for text in (text for dataset in found for text in dataset.findings.notes()):
        note(text)
    parts = [slice(*spec.part or [None]) for spec in job.datasets]
    tables = [dataset.table[: job.limit][part] for dataset, part in zip(found, parts, strict=True)]
    for name, part in zip(names, tables, strict=True):
        if not len(part):
            raise BadSettings(f"that part of {name} has no image: change its part, or the limit")
    table = pa.concat_tables(tables)
    samples = Samples(
        table["name"],
        names,
        np.repeat(np.arange(len(tables), dtype=np.int16), [len(part) for part in tables]),
        {
            IMAGE_FILE.name: Files(table["image"], table["image_stamp"], PHOTO.name),
            MASK_FILE.name: Files(table["mask"], table["mask_stamp"], MASK.name),
        },
        {
            name: subset_text(part.start or 0, len(rows), len(dataset.table))
            for name, dataset, part, rows in zip(names, found, parts, tables, strict=True)
            if len(rows) < len(dataset.table)
        },
    )
    failures = Failures()
    add_problems(failures, table["image_problem"], IMAGE_FILE, "scan")
    for method in ready:
        add_ready_maps(samples, failures, method, table)
    return samples, failures


def folders_of_maps(spec: MethodSpec, dataset_names: Sequence[str]) -> list[str]:
    return [spec.params["folder"].replace("{dataset}", name) for name in dataset_names]


def add_ready_maps(samples: Samples, failures: Failures, method: str, table: pa.Table) -> None:
    (origin,), role = ready_maps(method).inputs, f"maps:{method}"
    samples.files[origin.name] = Files(table[role], table[f"{role}_stamp"], method)
    add_problems(failures, table[f"{role}_problem"], origin, method)


def add_problems(failures: Failures, problems: pa.ChunkedArray, origin: Stage, stage: str) -> None:
    for row in np.flatnonzero(to_flags(pc.is_valid(problems))).tolist():
        failures.add(row, origin.recipe, Failure(stage, problems[row].as_py()))
