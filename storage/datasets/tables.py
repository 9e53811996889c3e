"""Lists of paths and tables in memory, written down as a catalogue that workers and reruns read."""

import csv
import io
import os
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from storage.datasets import words
from storage.datasets.columns import Columns, WrongColumns, id_text
from storage.datasets.manifest import PRIVATE_LINKS
from storage.errors import BadInput
from storage.folder import Folder, absolute
from storage.folder.locations import without_query
from storage.folder.redaction import keep_private

PARTS = "part-*.csv"
PART_ROWS = 100_000


def is_table(given: object) -> bool:
    """A list counts if it names pictures. Any other list is one of data sets."""
    if isinstance(given, list | tuple):
        paths = (os.fspath(each) for each in given if isinstance(each, str | os.PathLike))
        return any(words.extension(without_query(p)) in words.IMAGE_EXTENSIONS for p in paths)
    return hasattr(given, "columns")


def write_catalogue(table: Any, wanted: Columns, folder: Folder) -> None:
    """As the folder's `PARTS`, with the table's titles. Relative paths start where we are."""
    if isinstance(table, list | tuple):
        table = pa.table({"image": [path and os.fspath(path) for path in table]})
    header = _header(table)
    if (columns := wanted.among(header)) is None:
        raise wanted.missing_from("The table", header)
    titles = list(dict.fromkeys(filter(None, columns)))
    forms = [_link if title in columns[:2] else id_text for title in titles]
    cells = _cells(table, titles)
    rows = ([form(cell) for form, cell in zip(forms, row, strict=True)] for row in cells)
    written: list[str] = []
    while some := list(islice(rows, PART_ROWS)):
        (text := io.StringIO()).write(PRIVATE_LINKS)
        csv.writer(text, quoting=csv.QUOTE_ALL).writerows([titles, *some])
        written.append(PARTS.replace("*", f"{len(written):05d}"))
        folder.write(written[-1], text.getvalue().encode())
    if not written:
        raise BadInput("The table has no rows")
    folder.delete({entry.name for entry in folder.list()}.difference(written))


def _header(table: Any) -> list[str]:
    if hasattr(table, "column_names"):
        return table.column_names
    index = getattr(table, "index", None)  # in which pandas and Dask often keep the ids
    return [
        title for title in (*table.columns, getattr(index, "name", 0)) if isinstance(title, str)
    ]


def _cells(table: Any, titles: Sequence[str]) -> Iterator[tuple[Any, ...]]:
    """A Dask table is computed one partition at a time."""
    for part in table.partitions if hasattr(table, "npartitions") else [table]:
        part = part.compute() if hasattr(part, "compute") else part
        if hasattr(part, "reset_index"):
            part = part.reset_index(drop=set(titles) <= set(part.columns))[titles].astype(object)
            yield from part.where(part.notna(), None).itertuples(index=False)
        else:
            for batch in pa.table(part).select(titles).to_batches(PART_ROWS):
                yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _link(cell: Any) -> str:
    if not isinstance(cell, str | os.PathLike | None):
        raise WrongColumns(
            f"The table holds {type(cell).__name__} where paths should be. "
            "For pictures' bytes, write it as Parquet and give that file."
        )
    return keep_private(absolute(str(cell).strip())) if cell else ""
