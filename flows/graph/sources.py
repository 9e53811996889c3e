"""Where a graph's values come from, and how its results are keyed."""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from saliency_tasks.credentials import hide_credentials, is_credential
from saliency_tasks.lighting import Light
from saliency_tasks.stage import Stage, in_order, source
from storage.cache import Keys
from storage.cache.records import join_keys
from storage.cache.store import shelf_name
from storage.decoding.decode import needs_conversion
from storage.errors import BadInput, StorageFault
from storage.folder.inputs import read_input
from storage.folder.redaction import without_secrets

IMAGE_FILE = source("image")
MASK_FILE = source("mask")
LIGHT = source("light")

DIGEST_BYTES = 16
CONVERTED = b"sRGB 2"  # raise it when files with a profile or 16 bits start to decode otherwise
ATTEMPTS = 3  # at an error that may pass


def digest_of(data: bytes) -> bytes:
    """A new version of `load` would outdate every result. `CONVERTED` outdates only some files'."""
    digest = hashlib.sha256(data)
    if needs_conversion(data):
        digest.update(CONVERTED)
    return digest.digest()[:DIGEST_BYTES]


class File(NamedTuple):
    """The value of every source but `LIGHT`."""

    url: str
    digest: bytes
    height: int  # upright
    width: int
    content: bytes | None = None  # known to have the digest

    def __repr__(self) -> str:
        return f"File({without_secrets(self.url)!r})"  # Dask logs the arguments of a failed task

    def fetched(self) -> "File":
        """With its content at hand. What is wrong with the file shows when it is read."""
        try:
            return self._replace(content=self.read())
        except (BadInput, FileNotFoundError):
            return self

    def read(self) -> bytes:
        """The bytes that the digest stands for, so that no result is filed under a wrong key."""
        if self.content:
            return self.content
        if digest_of(data := read_input(self.url)) != self.digest:
            raise BadInput("the file has changed since the run listed it: run the job again")
        return data


class Reader(Stage):
    """A stage that reads the content of a file among its inputs."""


class Loader(Reader):
    """A reader of the file that is its first input, which may so be fetched ahead."""


def persistently(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call again after an error that may pass, such as a model server's time-out."""
    for attempt in range(1, ATTEMPTS):
        try:
            return function(*arguments)
        except (StorageFault, FileNotFoundError):  # retried already, and not passing
            raise
        except (OSError, MemoryError):
            time.sleep(0.2 * attempt)
    return function(*arguments)


def key_part_names(stage: Stage) -> list[str]:
    """The sources that a stage depends on, in the order in which they make up its keys."""
    names = {upstream.name for upstream in in_order([stage]) if upstream.function is None}
    return sorted(names, key=lambda name: (name == LIGHT.name, name))


def is_lit(stage: Stage) -> bool:
    """Whether a stage has a result for each light, rather than one for each image."""
    return LIGHT.name in key_part_names(stage)


def light_keys(lights: Sequence[Light], editions: Mapping[Light, str]) -> Keys:
    """A light is in no recipe, so its edition goes into its key."""
    labels = (f"{light.label} {editions.get(light, '')}".strip() for light in lights)
    return np.array([hashlib.sha256(label.encode()).digest()[:8] for label in labels], "S8")


def keys_of(stage: Stage, parts: Mapping[str, Keys], rows: np.ndarray, lights: np.ndarray) -> Keys:
    """The keys of a stage's results for pairs of sample and light numbers."""
    names = key_part_names(stage)
    return join_keys([parts[name][lights if name == LIGHT.name else rows] for name in names])


def shelf_of(stage: Stage) -> str:
    return shelf_name(stage.name, stage.recipe)


def attributes_of(stage: Stage) -> dict[str, Any]:
    """Those of a stage's shelf: all that its recipe is the hash of, other than credentials."""

    def declared(step: Stage) -> dict[str, Any]:
        params = sorted(step.params.items())
        return {
            "stage": step.name,
            "version": step.version,
            "params": {name: "***" if is_credential(name, v) else v for name, v in params},
            "fingerprint": without_secrets(hide_credentials(step.fingerprint, step.params)),
            "inputs": [upstream.recipe for upstream in step.inputs],
            "edition": step.edition,
        }

    # Some of these have no shelf of their own, such as the one that decodes.
    upstream = {step.recipe: declared(step) for step in in_order(stage.inputs)}
    return {**declared(stage), "key_parts": key_part_names(stage), "upstream": upstream}
