"""Run records: which runs used a store, and which keys each one needs."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from storage.cache.packs import ID, Keys, new_id
from storage.cache.sealing import BrokenSeal, seal_arrays, seal_json, unseal_arrays, unseal_json
from storage.cache.store import Store
from storage.errors import BadInput
from storage.overlap import overlapped
from storage.parts import all_parts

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
    depth: int = 0  # of its parts

    def save(self, store: Store) -> None:
        store.root.write(f"runs/{self.id}.json", seal_json(asdict(self)))

    def save_key_parts(self, store: Store, parts: Mapping[str, Keys], part: str = "") -> None:
        """Arrays that `join_keys` combines into the keys that one part of the run needs."""
        store.root.write(self._key_file(part), seal_arrays(parts))

    def key_parts(self, store: Store, part: str = "") -> dict[str, Keys] | None:
        """`None` if they are lost, or not yet known."""
        try:
            return unseal_arrays(store.root.read(self._key_file(part)))
        except (FileNotFoundError, BrokenSeal):
            return None

    def overlapping(self, part: str) -> list[str]:
        """The run's own parts that overlap a part of any depth."""
        return [part[: self.depth] + rest for rest in all_parts(max(0, self.depth - len(part)))]

    def forget(self, store: Store) -> None:
        store.root.delete(map(self._key_file, all_parts(self.depth)))
        store.root.delete([f"runs/{self.id}.json"])

    def _key_file(self, part: str) -> str:
        # Thousands of files in `runs` would slow down every listing of the runs.
        return f"keys/{self.id}/{part}.npz" if part else f"runs/{self.id}.npz"


def list_runs(store: Store) -> list[RunRecord]:
    """Oldest first."""
    folder = store.root / "runs"
    names = sorted(entry.name for entry in folder.list())
    names = [name for name in names if re.fullmatch(rf"{ID}\.json", name)]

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
