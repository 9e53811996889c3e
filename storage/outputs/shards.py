"""WebDataset shards: tar files in which the files of one sample share a key.

A shard never changes. New and outdated samples go into new shards, and a shard that loses samples
is packed again under another name. Each has an index of its samples, so a rerun reads no shard.
"""

import io
import json
import re
import secrets
import tarfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, groupby
from typing import IO, Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from storage.cache.sealing import BrokenSeal, seal_arrays, unseal_arrays
from storage.folder import Entry
from storage.outputs.ledger import (
    RECORDS,
    UNKNOWN,
    Hashes,
    HashingWriter,
    Ledger,
    Rows,
    State,
    hashed,
)
from storage.overlap import overlapped

_SHARD = re.compile(r"(.*/)?shard-\d{9}_[\w+-]+\.tar")
_INDEX = np.dtype([("sample", "<u8"), ("image", "<u8"), ("source", "<u8")])


class Sample(NamedTuple):
    key: str  # with no dot, since readers take everything after the first one as the extension
    files: Mapping[str, bytes]  # by extension
    about: Mapping[str, Any]  # `image`, `light` and `light_kind`
    source: int


def is_shard(name: str) -> bool:
    return _SHARD.fullmatch(name) is not None


def sample_name(place: str, image: str, light_kind: str, light: float) -> str:
    """What tells a sample from all others in a folder. `place` is "" or ends in a slash."""
    return f"{place}{light_kind}/{light:g}/{image}"


def write_shard(ledger: Ledger, place: str, number: int, samples: Iterator[Sample]) -> None:
    """A new shard, unless there is no sample. `number` orders it among the others."""
    if (first := next(samples, None)) is None:
        return
    name, index = f"{place}shard-{number:09d}_{secrets.token_hex(4)}.tar", []
    with ledger.folder.writer(name) as file:
        with tarfile.open(
            fileobj=cast(IO[bytes], hashing := HashingWriter(file)), mode="w|"
        ) as tar:
            for sample in chain([first], samples):
                index.append(_index_row(place, sample))
                about = json.dumps(sample.about).encode()
                for extension, data in {**sample.files, ".json": about}.items():
                    member = tarfile.TarInfo(sample.key + extension)
                    member.size = len(data)
                    tar.addfile(member, io.BytesIO(data))
        _write_index(ledger, name, np.array(index, _INDEX))
        ledger.record([hashing.row(name)])


class Shards:
    """Our shards in a folder. One that was changed since stays, and so do all its samples."""

    def __init__(self, ledger: Ledger, entries: Iterable[Entry]) -> None:
        self._ledger, self._folder = ledger, ledger.folder
        self._indexes: dict[str, Rows] = {}  # the newest shard first
        self._add(entries)

    def states(self, samples: Hashes, sources: Hashes) -> NDArray[np.uint8]:
        """Of the samples that these sources should have been written to."""
        held = self._held()
        names, first, count = np.unique(held["sample"], return_index=True, return_counts=True)
        single = count == 1
        # Equal sources alone would not do: identical images have them.
        current = np.isin(samples ^ sources, names[single] ^ held["source"][first[single]])
        outdated = np.isin(held["sample"], samples[~current])
        changed = self._changed(self._among(outdated))
        is_held = np.isin(samples, names)
        states = np.where(is_held, State.DOUBTFUL, State.MISSING).astype(np.uint8)
        states[np.isin(samples, self._held(changed)["sample"])] = State.CHANGED
        states[current] = State.CURRENT
        return states

    def settle(self) -> None:
        """After the workers have ended. Of a sample that several shards hold, the newest stays."""
        self._refresh()
        samples = self._held()["sample"]
        names, count = np.unique(samples, return_counts=True)
        changed = self._changed(self._among(np.isin(samples, names[count > 1])))
        self._indexes = {name: self._indexes[name] for name in chain(changed, self._indexes)}
        repeated = np.ones(len(samples), bool)
        repeated[np.unique(self._held()["sample"], return_index=True)[1]] = False
        self._drop(repeated)

    def count_others(self, images: Hashes) -> int:
        return int((~np.isin(self._held()["image"], images)).sum())

    def prune(self, images: Hashes) -> int:
        """Drop the samples of any images but these. Returns how many."""
        return self._drop(~np.isin(self._held()["image"], images))

    def _refresh(self, deleted: Iterable[str] = ()) -> None:
        self._ledger.settle(deleted=deleted)
        listed = self._folder.list(skip=lambda subfolder: subfolder == RECORDS)
        self._add(e for e in listed if is_shard(e.name) and e.name not in self._indexes)

    def _add(self, entries: Iterable[Entry]) -> None:
        newest_first = sorted(entries, key=lambda entry: -entry.modified)
        names = [entry.name for entry in newest_first if self._ledger.digests(entry.name)]
        indexes = overlapped(self._folder, self._index_of, names)
        self._indexes = dict(zip(names, indexes, strict=True)) | self._indexes

    def _held(self, shards: Iterable[str] | None = None) -> Rows:
        indexes = map(self._indexes.__getitem__, self._indexes if shards is None else shards)
        return np.concatenate([np.empty(0, _INDEX), *indexes])

    def _among(self, chosen: NDArray[np.bool_]) -> dict[str, NDArray[np.bool_]]:
        """Flags for `_held()`, split by shard, for the shards that have any set."""
        parts = np.split(chosen, np.cumsum([len(i) for i in self._indexes.values()], dtype=int))
        return {name: part for name, part in zip(self._indexes, parts, strict=False) if part.any()}

    def _changed(self, shards: Iterable[str]) -> list[str]:
        verdicts = overlapped(self._folder, self._ledger.may_replace, shards := list(shards), 4)
        return [name for name, is_ours in zip(shards, verdicts, strict=True) if not is_ours]

    def _drop(self, unwanted: NDArray[np.bool_]) -> int:
        losses = self._among(unwanted)
        for name in self._changed(losses):
            del losses[name]
        for name, lost in losses.items():
            if not lost.all():
                sources = self._indexes[name]["source"].tolist()
                rows = zip(self._read(name), sources, lost, strict=True)
                kept = (s._replace(source=source) for s, source, is_lost in rows if not is_lost)
                write_shard(self._ledger, *_place_and_number(name), kept)
            self._folder.delete([name, _index_name(name)])
            del self._indexes[name]
        if losses:
            self._refresh(deleted=losses)
        return sum(int(lost.sum()) for lost in losses.values())

    def _index_of(self, shard: str) -> Rows:
        with suppress(FileNotFoundError, BrokenSeal):
            return unseal_arrays(self._folder.read(_index_name(shard)))["index"]
        place, rows = _place_and_number(shard)[0], []
        with suppress(tarfile.TarError, KeyError, ValueError):  # someone has packed it otherwise
            rows = [_index_row(place, sample) for sample in self._read(shard)]
        _write_index(self._ledger, shard, index := np.array(rows, _INDEX))
        return index

    def _read(self, shard: str) -> Iterator[Sample]:
        with tarfile.open(fileobj=io.BytesIO(self._folder.read(shard)), mode="r:") as tar:
            members = (member for member in tar if member.isfile())
            for key, group in groupby(members, lambda member: member.name.rpartition(".")[0]):
                files = {
                    member.name.removeprefix(key): cast(IO[bytes], tar.extractfile(member)).read()
                    for member in group
                }
                about = json.loads(files.pop(".json"))
                yield Sample(key, files, about, UNKNOWN)


def _place_and_number(shard: str) -> tuple[str, int]:
    folder, slash, name = shard.rpartition("/")
    return folder + slash, int(name.removeprefix("shard-")[:9])


def _index_row(place: str, sample: Sample) -> tuple[int, int, int]:
    image, kind, level = (sample.about[key] for key in ("image", "light_kind", "light"))
    return hashed(sample_name(place, image, kind, level)), hashed(image), sample.source


def _index_name(shard: str) -> str:
    return f"{RECORDS}/shards/{hashed(shard):016x}.npz"


def _write_index(ledger: Ledger, shard: str, index: Rows) -> None:
    ledger.folder.write(_index_name(shard), seal_arrays({"index": index}))
