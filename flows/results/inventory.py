"""`images.parquet` and `failures.parquet`: what a run was given, and what of it failed."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.engine.failures import Failure, Failures
from flows.engine.samples import Files, Samples
from flows.engine.scanning import folders_of_maps
from flows.graph.sources import MASK_FILE
from flows.results.layout import FAILURES_FILE, IMAGES_FILE, ROWS_PER_GROUP
from flows.settings.job import READY_MAPS, Job
from storage.arrow import each_value, from_numpy, from_texts, to_fixed_bytes, to_numbers
from storage.datasets.manifest import is_manifest, located_rows
from storage.errors import BadInput, StorageFault
from storage.folder import Folder
from storage.folder.archive import split_member
from storage.folder.redaction import without_secrets
from storage.outputs import parquet_writer, write_parquet


def write_failures(samples: Samples, failures: Failures, out: Folder) -> None:
    rows = sorted(failures.first)
    columns = {
        "path": [samples.own.shown(row) or samples.names[row].as_py() for row in rows],
        "stage": [failures.first[row].stage for row in rows],
        "reason": [failures.first[row].reason for row in rows],
        "dataset": [samples.dataset_names[samples.datasets[row]] for row in rows],
        "image": [samples.names[row].as_py() for row in rows],
    }
    texts = {name: from_texts(column) for name, column in columns.items()}
    write_parquet(out, FAILURES_FILE, pa.table({**texts, "row": from_numpy(np.array(rows, int))}))


def read_failures(samples: Samples, table: pa.Table) -> Failures:
    """Only those of files that could not be read. Any other is tried again when asked for."""
    failures = Failures()
    needed = [files for name, files in samples.files.items() if name != MASK_FILE.name]
    identified = np.all([files.identified for files in needed], axis=0)
    failures.first = {row: f for row, f in listed_failures(table).items() if not identified[row]}
    return failures


def listed_failures(table: pa.Table) -> dict[int, Failure]:
    """All that `failures.parquet` holds, by row."""
    return {f["row"]: Failure(f["stage"], f["reason"]) for f in table.to_pylist()}


def write_images(samples: Samples, out: Folder) -> None:
    """For each source, its file's path, hash and size: the way from a name to the store's keys."""

    def part(start: int) -> pa.Table:
        rows = slice(start, start + ROWS_PER_GROUP)
        columns = {
            "dataset": from_texts(samples.dataset_names, samples.datasets[rows]),
            "image": samples.names[rows],
        }
        for name, files in samples.files.items():
            columns[f"{name}_path"] = from_texts(
                url and without_secrets(url) for url in files.urls[rows].to_pylist()
            )
            columns[f"{name}_hash"] = from_numpy(files.digests[rows])
            columns[f"{name}_height"] = from_numpy(files.sizes[rows, 0])
            columns[f"{name}_width"] = from_numpy(files.sizes[rows, 1])
        return pa.table(columns)

    with parquet_writer(out, IMAGES_FILE, part(len(samples)).schema) as writer:
        for start in range(0, len(samples), ROWS_PER_GROUP):
            writer.write_table(part(start))


def read_images(table: pa.Table) -> Samples:
    dataset_names = pc.unique(table["dataset"])
    datasets = to_numbers(pc.index_in(table["dataset"], dataset_names), np.int16)
    samples = Samples(table["image"], dataset_names.to_pylist(), datasets, {})
    for column in table.column_names[2::4]:
        name = column.removesuffix("_path")
        files = samples.files[name] = Files(table[column], table[f"{name}_hash"], name)
        files.digests = to_fixed_bytes(table[f"{name}_hash"])
        sides = [to_numbers(table[f"{name}_{side}"], np.int32) for side in ("height", "width")]
        files.sizes = np.stack(sides, axis=1)
    return samples


def restore_links(samples: Samples, job: Job) -> None:
    """Gives the links of `read_images` their secrets back, from the job and its manifests.

    A manifest that has been signed anew serves as well. A link that it no longer holds stays as it
    is, and fails if it is read.
    """
    linked = [
        files
        for files in samples.files.values()
        if pc.any(pc.match_substring_regex(files.urls, "^https?://")).as_py()
    ]
    if not linked:
        return
    given = [
        location for spec in job.datasets for location in (spec.images, spec.masks) if location
    ]
    for spec in job.methods:
        if spec.method == READY_MAPS:
            given += folders_of_maps(spec, samples.dataset_names)
    for manifest in list(filter(is_manifest, given)):
        with suppress(BadInput, StorageFault):
            given += (cell for row in located_rows(manifest) for cell in (row.image, row.mask))
    whole = {without_secrets(file): file for file, _ in map(split_member, given)}

    def restored(url: str) -> str:
        file, _ = split_member(url)
        return whole.get(file, file) + url[len(file) :]

    for files in linked:
        urls = from_texts(url and restored(url) for url in each_value(files.urls))
        files.urls = pa.chunked_array([urls])
