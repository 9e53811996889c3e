"""An output folder's named files, such as its tables. Only our own unchanged ones are replaced."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, cast

import pyarrow as pa
import pyarrow.parquet as pq

from storage.datasets import OUTPUT_MARKER
from storage.errors import BadInput
from storage.folder import Folder, stat_file
from storage.outputs.ledger import UNKNOWN, HashingWriter, Ledger, digest_of_file, hashed, hashes_of
from storage.outputs.unrecorded import CLAIMS_FILE, claimed_files
from storage.overlap import overlapped

MARKER_TEXT = b"Written by saliency, which does not take this folder for input.\n"


class Draft(Folder):
    """A folder whose new files are held back until `Outputs.together` lets them appear."""

    def __init__(self, folder: Folder, unfinished: ExitStack) -> None:
        super().__init__(folder.url)
        self._unfinished = unfinished
        self.files: dict[str, tuple[HashingWriter, ExitStack]] = {}

    def write(self, name: str, data: bytes | memoryview) -> None:
        with self.writer(name) as file:
            file.write(data)

    @contextmanager
    def writer(self, name: str) -> Iterator[BinaryIO]:
        held = self._unfinished.enter_context(ExitStack())
        file = held.enter_context(super().writer(name))
        self.files[name] = (hashing := HashingWriter(file)), held
        yield cast(BinaryIO, hashing)
        file.flush()  # a full disk shows now, while the earlier files are still there

    def digests(self) -> dict[str, str]:
        return {name: f"{file.row(name)[2]:016x}" for name, (file, _) in self.files.items()}


class Outputs:
    """Making one, and `check`, write nothing."""

    def __init__(self, folder: Folder) -> None:
        if Path(folder.url).is_file():
            raise BadInput(f"{folder.url} is a file: give a folder for --out")
        self.folder, self._ledger = folder, Ledger(folder)
        claimed = [e for e in claimed_files(folder) if not self.has_written(e.name)]
        self._ledger.adopt(
            [
                (hashed(e.name), UNKNOWN, digest_of_file(f"{folder.url}/{e.name}", e), e.size)
                for e in claimed
            ]
        )

    def has_written(self, name: str) -> bool:
        return bool(self._ledger.digests(name))

    def may_replace(self, name: str) -> bool:
        # Another command may have written it since the ledger was read.
        return self._ledger.may_replace(name) or Ledger(self.folder).may_replace(name)

    def check(self, names: Iterable[str]) -> None:
        """Refuse to go on if one of these files may not be replaced."""
        for name in names:
            if not self.may_replace(name):
                how = "was changed since saliency wrote it"
                how = how if self.has_written(name) else "was not written by saliency"
                raise BadInput(f"{self.folder.url}/{name} {how}: move it, or use another --out")

    @contextmanager
    def together(self, *, outdating: Iterable[str] = ()) -> Iterator[Draft]:
        """Files that appear when the block ends without error. Then the `outdating` ones go.

        No file system replaces several files at once. So the one that is written last is missing
        while the others change, and where it exists, they belong to it.
        """
        with ExitStack() as unfinished:
            yield (draft := Draft(self.folder, unfinished))
            self.check(names := list(draft.files))
            gone = [name for name in outdating if self._may_delete(name) and name not in names]
            self._ledger.record([file.row(name) for name, (file, _) in draft.files.items()])
            self.folder.delete([names[-1], *gone] if len(names) > 1 else gone)
            for _, held in draft.files.values():
                held.close()
        self._settle(names, gone)

    def write(self, name: str, data: bytes) -> None:
        with self.together() as draft:
            draft.write(name, data)

    def write_all(self, files: Mapping[str, bytes], *, outdating: Iterable[str] = ()) -> list[str]:
        """Write the files that may be replaced, and return the names of those that may not."""

        def is_free(name: str) -> bool:
            return self.may_replace(name) or self.folder.read(name) == files[name]

        verdicts = dict(zip(files, overlapped(self.folder, is_free, files), strict=True))
        free = [name for name in files if verdicts[name]]
        gone = [name for name in outdating if name not in files and self._may_delete(name)]
        self._ledger.record([(hashed(n), UNKNOWN, hashed(files[n]), len(files[n])) for n in free])
        self.folder.delete(gone)
        list(overlapped(self.folder, lambda name: self.folder.write(name, files[name]), free))
        self._settle(free, gone)
        return [name for name in files if not verdicts[name]]

    def _may_delete(self, name: str) -> bool:
        return self.has_written(name) and self.may_replace(name)

    def _settle(self, written: Iterable[str], deleted: Iterable[str]) -> None:
        self._ledger.settle(hashes_of(written), deleted)
        self.folder.delete([CLAIMS_FILE])


def claim_folder(folder: Folder) -> None:
    """Refuse a folder that holds files unless we made it."""
    if not exists(folder, OUTPUT_MARKER):
        if any(not entry.name.endswith((".partial", OUTPUT_MARKER)) for entry in folder.list()):
            raise BadInput(
                f"{folder.url} holds files that saliency did not write: use another --out"
            )
        folder.write(OUTPUT_MARKER, MARKER_TEXT)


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
