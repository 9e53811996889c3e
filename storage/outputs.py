"""A run's output folder and its tables. Nothing of the user's own is ever overwritten there."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from storage.datasets import OUTPUT_MARKER
from storage.errors import BadInput
from storage.folder import Folder, stat_file

FILES_MARK = ".saliency-files.json"  # the files here that are ours to replace


def claim_files(out: Folder, names: Iterable[str]) -> None:
    """Refuse to go on if any of these exists and no run of ours has claimed it."""
    if Path(out.url).is_file():
        raise BadInput(f"{out.url} is a file: give a folder for --out")
    ours = _claimed(out)
    new = set(names) - ours
    for name in sorted(new):
        if exists(out, name):
            raise BadInput(
                f"{out.url}/{name} was not written by saliency: move it, or use another --out"
            )
    if new:
        out.write(FILES_MARK, json.dumps(sorted(ours | new)).encode())


def release_files(out: Folder, names: Iterable[str]) -> None:
    """Delete those of the files that are ours: results that a new run has outdated."""
    ours = _claimed(out)
    if outdated := ours.intersection(names):
        out.delete(outdated)
        out.write(FILES_MARK, json.dumps(sorted(ours - outdated)).encode())


def claim_folder(folder: Folder) -> None:
    """Refuse a folder that holds files unless we made it."""
    if not exists(folder, OUTPUT_MARKER):
        if any(not entry.name.endswith((".partial", OUTPUT_MARKER)) for entry in folder.list()):
            raise BadInput(
                f"{folder.url} holds files that saliency did not write: use another --out"
            )
        folder.write(OUTPUT_MARKER, b"")


def exists(folder: Folder, name: str) -> bool:
    try:
        stat_file(f"{folder.url}/{name}")
    except FileNotFoundError:
        return False
    return True


def write_json(folder: Folder, name: str, content: Any) -> None:
    folder.write(name, (json.dumps(content, indent=2, allow_nan=False) + "\n").encode())


@contextmanager
def parquet_writer(folder: Folder, name: str, schema: pa.Schema) -> Iterator[pq.ParquetWriter]:
    """For a table that is written part by part, and appears whole."""
    texts = [field.name for field in schema if pa.types.is_string(field.type)]
    with (
        folder.writer(name) as file,
        pq.ParquetWriter(file, schema, use_dictionary=texts) as writer,
    ):
        yield writer


def write_parquet(folder: Folder, name: str, table: pa.Table) -> None:
    with parquet_writer(folder, name, table.schema) as writer:
        writer.write_table(table)


def read_parquet(folder: Folder, name: str, columns: list[str] | None = None) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(folder.read(name))).read(columns)


def _claimed(out: Folder) -> set[str]:
    try:
        return set(json.loads(out.read(FILES_MARK)))
    except FileNotFoundError:
        return set()
