"""Parquet files of any size, read column by column with little of them in memory."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from storage.errors import BadInput, StorageFault
from storage.folder.entry import Entry
from storage.folder.ranges import ReadAhead
from storage.folder.redaction import without_secrets

_BUFFER_BYTES = 1 << 20
_BATCH_BYTES = 4 << 20


class Damaged(BadInput):
    """The file's content is at fault, and not the way to it."""


class Parquet:
    """A file, by its entry or its content. An earlier one's `metadata` saves reading the footer."""

    def __init__(self, url: str, file: Entry | bytes, metadata: Any = None) -> None:
        self.url = url
        self._reader = pa.BufferReader(file) if isinstance(file, bytes) else ReadAhead(url, file)
        with self._explained():
            self._file = pq.ParquetFile(
                self._reader,
                metadata=metadata,
                buffer_size=_BUFFER_BYTES,
                pre_buffer=False,
                page_checksum_verification=True,  # where the writer has left checksums
            )
            self.metadata, self.schema = self._file.metadata, self._file.schema_arrow
        groups = map(self.metadata.row_group, range(self.metadata.num_row_groups))
        self.group_rows: list[int] = [group.num_rows for group in groups]
        self.first_rows = [0, *accumulate(self.group_rows)]  # of each group, and then the count

    def chunks(self, group: int, column: str) -> list[pq.ColumnChunkMetaData]:
        """Where a row group keeps a column, or each of its fields."""
        about = self.metadata.row_group(group)
        chunks = map(about.column, range(about.num_columns))
        return [c for c in chunks if f"{c.path_in_schema}.".startswith(f"{column}.")]

    def span(self, group: int, column: str) -> tuple[int, int]:
        starts = [
            (c.dictionary_page_offset or c.data_page_offset, c.total_compressed_size)
            for c in self.chunks(group, column)
        ]
        return min(starts)[0], sum(max(starts))

    def stop_after(self, group: int, columns: Sequence[str]) -> None:
        """Keeps requests from reaching beyond what is wanted."""
        self._reader.until = max(self.span(group, column)[1] for column in columns)

    def in_file_order(self, columns: Sequence[str]) -> list[str]:
        return sorted(set(columns), key=self.schema.names.index)

    def cells(self, group: int, column: str) -> Iterator[Any]:
        """Those of a row group. A struct's is a dict."""
        size = sum(chunk.total_uncompressed_size for chunk in self.chunks(group, column))
        rows = min(max(_BATCH_BYTES * self.group_rows[group] // (size + 1), 1), 4096)
        with self._explained():
            for batch in self._file.iter_batches(rows, [group], [column], use_threads=False):
                yield from batch[column].to_pylist()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (StorageFault, BadInput, FileNotFoundError, MemoryError):
            raise  # from the reader, by way of Arrow
        except (pa.ArrowException, OSError, UnicodeError) as error:
            shown = without_secrets(self.url)
            raise Damaged(f"{shown} is not a whole Parquet file: write it again") from error


def content_of(cell: Any) -> bytes | None:
    """Of plain bytes, or of Hugging Face's `{bytes, path}`."""
    return cell.get("bytes") if isinstance(cell, dict) else cell
