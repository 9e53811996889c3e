"""From what a listing says of a file to the hash of its bytes and its size in pixels.

The answers are stored under the listing's stamp, so an unchanged file is never read again.
"""

from collections.abc import Callable

import numpy as np

from flows.engine.failures import Failure, describe
from flows.engine.partition import Partition
from flows.engine.samples import Files
from flows.graph.sources import DIGEST_BYTES, digest_of
from saliency_tasks.stage import Stage, source
from storage.cache import Pack
from storage.cache.store import shelf_name
from storage.decoding import picture_size
from storage.errors import BadInput
from storage.folder.inputs import read_input
from storage.overlap import overlapped

STAGE = Stage("identify", version=2)
SHELF = shelf_name(STAGE.name, STAGE.recipe)

_IDENTITY = np.dtype([("digest", f"S{DIGEST_BYTES}"), ("size", "<i4", 2)])


def recall(partition: Partition) -> None:
    """Fill in the files that the store has seen as they are now."""
    for files in partition.samples.files.values():
        if len(rows := np.flatnonzero(files.columns["is_new"])):
            for found, pack, pack_rows in partition.index(SHELF).read(files.columns["stamp"][rows]):
                _fill(files, rows[found], pack.table()[pack_rows].view(_IDENTITY).ravel())


def read_new_files(
    batch: Partition, before_each: Callable[[], None]
) -> dict[str, dict[int, bytes]]:
    """Identify them. Returns their contents by source and row, so that none is read twice."""
    contents: dict[str, dict[int, bytes]] = {}
    stamps, identities = [], []
    for name, files in batch.samples.files.items():
        read = contents[name] = {}
        rows = np.flatnonzero(files.columns["is_new"]).tolist()
        urls, found = [files.url(row) for row in rows], []
        for row, answer in zip(rows, overlapped("".join(urls[:1]), _read, urls, 8), strict=True):
            before_each()
            if isinstance(answer, str):
                batch.failures.add(row, source(name).recipe, Failure(files.stage, answer))
            else:
                read[row] = answer[0]
                found.append(answer[1:])
        identities.append(np.array(found, _IDENTITY))
        stamps.append(files.columns["stamp"][list(read)])
        _fill(files, np.array(list(read), int), identities[-1])
        files.columns["is_new"] = False
        batch.tally.files_read += len(rows)
    if any(contents.values()) and not batch.kit.read_only:
        table = np.concatenate(identities).view(np.uint8).reshape(-1, _IDENTITY.itemsize)
        batch.kit.store.write(SHELF, Pack.of_table(np.concatenate(stamps), table), batch.part)
        batch.tally.shelves[SHELF] += 1
    return contents


def _fill(files: Files, rows: np.ndarray, identities: np.ndarray) -> None:
    files.digests[rows], files.sizes[rows] = identities["digest"], identities["size"]
    files.columns["is_new"][rows] = False


def _read(url: str) -> tuple[bytes, bytes, tuple[int, int]] | str:
    try:
        data = read_input(url)
        return data, digest_of(data), picture_size(data)
    except (BadInput, FileNotFoundError) as error:
        return describe(error)
