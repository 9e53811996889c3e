"""Run records: which runs used a store, and which keys each one needs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from storage.cache.packs import PACK_ID, Keys, new_id
from storage.cache.sealing import BrokenSeal, seal_arrays, seal_json, unseal_arrays, unseal_json
from storage.cache.store import Store
from storage.errors import BadInput
from storage.overlap import overlapped

State = Literal["started", "finished", "failed", "interrupted"]


def join_keys(parts: Sequence[NDArray[np.bytes_]]) -> Keys:
    """Concatenate fixed-width byte strings element by element, with broadcasting."""
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    joined = np.empty(shape, [(f"part{n}", part.dtype) for n, part in enumerate(parts)])
    for n, part in enumerate(parts):
        joined[f"part{n}"] = part
    return joined.view(f"S{joined.itemsize}")


@dataclass
class RunRecord:
    """Written before a run computes anything, so that `gc` spares what a live run needs."""

    out: str
    started: float
    id: str = field(default_factory=new_id)
    state: State = "started"
    shelves: dict[str, list[str]] = field(default_factory=dict)  # the key parts of each
    details: dict[str, Any] = field(default_factory=dict)

    def save(self, store: Store) -> None:
        store.root.write(f"runs/{self.id}.json", seal_json(asdict(self)))

    def save_key_parts(self, store: Store, parts: Mapping[str, NDArray[np.bytes_]]) -> None:
        """Arrays that `join_keys` combines into the keys of the run's shelves."""
        store.root.write(f"runs/{self.id}.npz", seal_arrays(parts))

    def key_parts(self, store: Store) -> dict[str, NDArray[np.bytes_]] | None:
        """`None` if they are lost, or not yet known."""
        try:
            return unseal_arrays(store.root.read(f"runs/{self.id}.npz"))
        except (FileNotFoundError, BrokenSeal):
            return None

    def forget(self, store: Store) -> None:
        store.root.delete([f"runs/{self.id}.npz", f"runs/{self.id}.json"])


def list_runs(store: Store) -> list[RunRecord]:
    """Oldest first."""
    folder = store.root / "runs"
    names = sorted(entry.name for entry in folder.list())
    names = [name for name in names if re.fullmatch(rf"{PACK_ID}\.json", name)]

    def read(name: str) -> RunRecord | None:
        try:
            return RunRecord(**unseal_json(folder.read(name)))
        except FileNotFoundError:  # forgotten meanwhile
            return None
        except BrokenSeal:
            raise BadInput(
                f"the run record {folder.url}/{name} is damaged: delete it, and run its job again"
            ) from None

    return [run for run in overlapped(folder, read, names) if run]
