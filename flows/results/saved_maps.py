"""Maps as PNG files, of which a rerun writes only the new, changed and missing ones."""

import io
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import xxhash

from flows.engine.engine import Engine
from flows.engine.planner import Target
from flows.engine.sources import IMAGE_FILE, File, keys_of
from flows.engine.tasks import Delivery
from flows.pipeline import Method
from saliency_tasks.arrays import Map, resize
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage
from storage.cache.lookup import Lookup
from storage.decoding import encode_png
from storage.folder import Folder
from storage.overlap import overlapped

LEDGER = ".written.npy"
CHUNK = 16384  # names in memory at a time


def map_png(saliency: Map, image: File) -> bytes:
    return encode_png(resize(saliency, (image.height, image.width)))


@dataclass(frozen=True)
class FileSink:
    """Writes each result to `<folder>/<light>/<name><extension>`."""

    folder: Folder
    extension: str = ".png"

    def name(self, stem: str, light: Light) -> str:
        return f"{light.label}/{stem}{self.extension}"

    def __call__(self, results: Iterator[Delivery]) -> None:
        def write(result: Delivery) -> None:
            self.folder.write(self.name(result.name, result.light), result.value)

        list(overlapped(self.folder, write, results, ahead=8))


class SavedMaps:
    """One method's folder of maps.

    Its ledger has a hash of each file's name, its content's key, and what a listing says of the
    file. So a file that anything has touched since, a killed run included, is written again.
    """

    def __init__(self, engine: Engine, method: Method, maps: Folder) -> None:
        self._engine, self._method, self._folder = engine, method, maps / method.name
        self._sink = FileSink(self._folder)
        # The fingerprint is there so that equal methods each have a sink of their own.
        self.stage = Stage(
            "save", map_png, (method.map, IMAGE_FILE), stored=False, fingerprint=method.name
        )

    def target(self) -> Target:
        try:
            ledger = np.load(io.BytesIO(self._folder.read(LEDGER)))
        except FileNotFoundError:
            ledger = np.empty(0, "S16")
        self._wanted = self._engine.variants(lights=self._method.lights)
        if len(ledger):
            written = Lookup(ledger)
            for rows, light, _, entries in self._entries():
                self._wanted[rows, light] = written.find(entries) < 0
        return Target(self.stage, self._wanted, self._sink)

    def record(self) -> None:
        """After the target is produced. An image that now fails loses its outdated map."""
        if not self._wanted.any():
            return
        good = self._engine.available(self.stage)
        ledger = []
        for rows, _, names, entries in self._entries():
            self._folder.delete(names[place] for place in np.flatnonzero(~good[rows]))
            ledger.append(entries[good[rows]])
        with self._folder.writer(LEDGER) as file:
            np.save(file, np.concatenate(ledger))

    def _entries(self) -> Iterator[tuple[np.ndarray, int, Sequence[str], np.ndarray]]:
        engine = self._engine
        version_of = _versions(self._folder)
        for start in range(0, len(engine.samples), CHUNK):
            rows = np.arange(start, min(start + CHUNK, len(engine.samples)))
            stems = engine.output_names.of(rows)
            for light in self._method.lights.tolist():
                names = [self._sink.name(stem, engine.lights[light]) for stem in stems]
                keys = keys_of(self.stage, engine.key_parts, rows, np.full(len(rows), light))
                entries = [
                    xxhash.xxh3_128_digest(f"{name}{version}{self.stage.recipe}".encode() + key)
                    for name, version, key in zip(names, version_of(names), keys, strict=True)
                ]
                yield rows, light, names, np.array(entries, "S16")


def _versions(folder: Folder) -> Callable[[Sequence[str]], list[int]]:
    """Lists the folder once, into 16 bytes a file. A missing file has version 0."""

    def hashed(text: str) -> int:
        return xxhash.xxh3_64_intdigest(text.encode())

    pairs = ((hashed(entry.name), hashed(entry.version)) for entry in folder.list())
    listed, versions = np.fromiter(pairs, np.dtype((np.uint64, 2))).T
    files, versions = Lookup(listed), np.append(versions, np.uint64(0))

    def look_up(names: Sequence[str]) -> list[int]:
        wanted = np.fromiter(map(hashed, names), np.uint64)
        return versions[files.find(wanted)].tolist()

    return look_up
