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
from storage.datasets import match_files, scan
from storage.datasets.listing import Paths
from storage.folder.redaction import without_secrets


def scan_job(job: Job, note: Callable[[str], None]) -> tuple[Samples, Failures]:
    """The samples, and the failures that show in a listing already."""
    found = [scan(d.images, d.masks, exclude=[job.store], limit=job.limit) for d in job.datasets]
    names = [spec.name or dataset.name for spec, dataset in zip(job.datasets, found, strict=True)]
    for name, count in Counter(map(str.casefold, names)).items():
        if count > 1:
            raise BadSettings(f"two data sets are called {name!r}: give one a name in the job file")
    for text in (text for dataset in found for text in dataset.notes):
        note(text)
    parts = [slice(*spec.part or [None]) for spec in job.datasets]
    tables = [dataset.table[part] for dataset, part in zip(found, parts, strict=True)]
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
            name: subset_text(part.start or 0, len(rows), dataset.total)
            for name, dataset, part, rows in zip(names, found, parts, tables, strict=True)
            if len(rows) < dataset.total
        },
    )
    failures = Failures()
    add_problems(failures, table["problem"], IMAGE_FILE, "scan")
    for spec in job.methods:
        if spec.method == READY_MAPS:
            folders = folders_of_maps(spec, names)
            add_ready_maps(samples, failures, spec.name, folders, [t["name"] for t in tables])
    return samples, failures


def folders_of_maps(spec: MethodSpec, dataset_names: Sequence[str]) -> list[str]:
    return [spec.params["folder"].replace("{dataset}", name) for name in dataset_names]


def add_ready_maps(
    samples: Samples,
    failures: Failures,
    method: str,
    folders: Sequence[str],
    names: Sequence[pa.ChunkedArray],
) -> list[Paths]:
    """Match a method's maps, one folder for each data set. Returns each one's spare maps.

    A missing map is a failure.
    """
    tables, spare = zip(*map(match_files, names, folders), strict=True)
    matched = pa.concat_tables(tables)
    (origin,) = ready_maps(method).inputs
    files = samples.files[origin.name] = Files(matched["file"], matched["stamp"], method)
    if not files.present.any() and matched["problem"].null_count == len(matched):
        raise BadSettings(
            f"no map in {without_secrets(folders[0])} is named like {samples.names[0].as_py()}: "
            "check the folder"
        )
    add_problems(failures, matched["problem"], origin, method)
    for row in np.flatnonzero(~files.present).tolist():
        failures.add(row, origin.recipe, Failure(method, f"{method} has no map of this name"))
    return list(spare)


def add_problems(failures: Failures, problems: pa.ChunkedArray, origin: Stage, stage: str) -> None:
    for row in np.flatnonzero(to_flags(pc.is_valid(problems))).tolist():
        failures.add(row, origin.recipe, Failure(stage, problems[row].as_py()))
