"""From what a listing says of a file to the hash of its bytes and its size in pixels.

The answers are stored under the listing's stamp, so an unchanged file is read only once.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from dask.task_spec import DataNode, Task

from flows.engine.failures import describe
from flows.engine.samples import Files
from flows.engine.tasks import Kit
from flows.engine.watchdog import watched
from flows.engine.workers import Graph
from flows.graph.sources import DIGEST_BYTES, digest_of
from saliency_tasks.stage import Stage
from storage.cache import Index, Keys, Pack
from storage.cache.store import shelf_name
from storage.decoding import picture_size
from storage.errors import BadInput
from storage.folder.inputs import WITNESSES, add_witnesses, read_input
from storage.overlap import overlapped

SHELF = shelf_name("identify", Stage("identify", version=1).recipe)
FILES_PER_BATCH = 2000

_IDENTITY = np.dtype([("digest", f"S{DIGEST_BYTES}"), ("size", "<i4", 2)])


class Identified(NamedTuple):
    identities: np.ndarray  # zero where it failed
    failed: dict[int, str]  # reasons by place in the batch


def recall(files: Files, index: Index) -> None:
    """Fill in the files that the store has seen as they are now."""
    rows = np.flatnonzero(files.present & ~files.identified)
    for places, pack, pack_rows in index.read(files.stamps[rows]):
        fill(files, rows[places], pack.table()[pack_rows].view(_IDENTITY).ravel())


def fill(files: Files, rows: np.ndarray, identities: np.ndarray) -> None:
    files.digests[rows], files.sizes[rows] = identities["digest"], identities["size"]


def identify_graph(
    files: Files, rows: np.ndarray, token: str, *, kit: Callable[[], Kit], remember: bool
) -> Graph:
    urls = DataNode(None, [files.url(row) for row in rows.tolist()])
    stamps = files.stamps[rows] if remember else None
    # On a rerun a batch may hold only the files that failed before.
    spread = range(0, len(files.urls), len(files.urls) // WITNESSES + 1)
    witnesses = DataNode(None, list(filter(None, map(files.url, spread))))
    task = Task(("identify", token), identify_files, kit, urls, stamps, witnesses)
    return Graph({task.key: task}, task.key)


def identify_files(
    get_kit: Callable[[], Kit], urls: Sequence[str], stamps: Keys | None, witnesses: Sequence[str]
) -> Identified:
    kit = get_kit()
    add_witnesses(witnesses)
    identities, failed = np.zeros(len(urls), _IDENTITY), {}
    with watched(kit.deadline) as renew:
        renew()
        for place, identity in enumerate(overlapped(urls[0], _identify, urls, ahead=8)):
            renew()
            if isinstance(identity, str):
                failed[place] = identity
            else:
                identities[place] = identity
    good = identities["size"][:, 0] > 0
    if stamps is not None and good.any():
        table = identities[good].view(np.uint8).reshape(-1, _IDENTITY.itemsize)
        kit.store.shelf(SHELF).write(Pack.of_table(stamps[good], table))
    return Identified(identities, failed)


def _identify(url: str) -> tuple[bytes, tuple[int, int]] | str:
    try:
        data = read_input(url)
        return digest_of(data), picture_size(data)
    except (BadInput, FileNotFoundError) as error:
        return describe(error)
