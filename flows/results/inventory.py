"""`images.parquet` and `failures.parquet`: what a run was given, and what of it failed."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flows.engine.failures import Failure, Failures
from flows.engine.samples import Files, Samples
from flows.engine.sources import MASK_FILE
from flows.results.files import FAILURES_FILE, IMAGES_FILE, ROWS_PER_GROUP
from storage.arrow import from_numpy, from_texts, to_fixed_bytes, to_numbers
from storage.folder import Folder
from storage.outputs import parquet_writer, write_parquet


def write_failures(samples: Samples, failures: Failures, out: Folder) -> None:
    rows = sorted(failures.first)
    columns = {
        "path": [samples.own.url(row) or samples.names[row].as_py() for row in rows],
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
    for failed in table.to_pylist():
        if not identified[failed["row"]]:
            failures.first[failed["row"]] = Failure(failed["stage"], failed["reason"])
    return failures


def write_images(samples: Samples, out: Folder) -> None:
    """For each source, its file's path, hash and size: the way from a name to the store's keys."""

    def part(start: int) -> pa.Table:
        rows = slice(start, start + ROWS_PER_GROUP)
        columns = {
            "dataset": from_texts(samples.dataset_names, samples.datasets[rows]),
            "image": samples.names[rows],
        }
        for name, files in samples.files.items():
            columns[f"{name}_path"] = from_texts(files.urls[rows].to_pylist())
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
