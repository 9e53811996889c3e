"""From what a listing says of a file to the hash of its bytes and its size in pixels.

The answers are stored under the listing's stamp, so an unchanged file is never read again.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import TypeAlias

import numpy as np

from flows.engine.failures import Failure, describe
from flows.engine.partition import Partition
from flows.engine.planner import Plan
from flows.engine.samples import Files
from flows.graph.sources import DIGEST_BYTES, Reader, digest_of
from saliency_tasks.stage import Stage, source
from storage.cache import Pack
from storage.cache.store import shelf_name
from storage.decoding import picture_size
from storage.errors import BadInput
from storage.folder.inputs import read_from_shards, read_input
from storage.overlap import overlapped

STAGE = Stage("identify", version=2)
SHELF = shelf_name(STAGE.name, STAGE.recipe)

_IDENTITY = np.dtype([("digest", f"S{DIGEST_BYTES}"), ("size", "<i4", 2)])
# A file's content, hash and size, or why it has none.
_Answer: TypeAlias = tuple[bytes, bytes, tuple[int, int]] | str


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
    at_hand = read_from_shards(
        files.url(row)
        for files in batch.samples.files.values()
        for row in np.flatnonzero(files.columns["is_new"]).tolist()
    )
    for name, files in batch.samples.files.items():
        read = contents[name] = {}
        rows = np.flatnonzero(files.columns["is_new"]).tolist()
        urls, found = [files.url(row) for row in rows], []
        for row, answer in zip(rows, _answers(urls, at_hand), strict=True):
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


def read_known_members(batch: Partition, plan: Plan, contents: dict[str, dict[int, bytes]]) -> None:
    """Add the files in shards that the plan will decode, which alone would cost a request each."""
    wanted = {
        (upstream.name, row): files.url(row)
        for stage, step in plan.steps.items()
        if isinstance(stage, Reader)
        for upstream in stage.inputs
        if upstream.function is None and (files := batch.samples.files.get(upstream.name))
        for row in np.flatnonzero(step.compute.any(axis=1)).tolist()
        if row not in contents[upstream.name]
    }
    found = read_from_shards(wanted.values())
    for (name, row), url in wanted.items():
        if url in found:  # with the checksum that its URL had when it was identified
            contents[name][row] = found[url]


def _fill(files: Files, rows: np.ndarray, identities: np.ndarray) -> None:
    files.digests[rows], files.sizes[rows] = identities["digest"], identities["size"]
    files.columns["is_new"][rows] = False


def _answers(urls: list[str], at_hand: Mapping[str, bytes]) -> Iterator[_Answer]:
    place = next((url for url in urls if url not in at_hand), "")
    return overlapped(place, partial(_read, at_hand), urls, 8)


def _read(at_hand: Mapping[str, bytes], url: str) -> _Answer:
    try:
        data = at_hand[url] if url in at_hand else read_input(url)
        return data, digest_of(data), picture_size(data)
    except (BadInput, FileNotFoundError) as error:
        return describe(error)
