"""Where every model is tried out, loaded once in each process, and called in batches."""

import re
import secrets
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, TypeAlias

import numpy as np

from saliency_tasks.arrays import Array, Map, quantise
from saliency_tasks.models.devices import current_device
from saliency_tasks.models.framing import Framing
from saliency_tasks.stage import Stage

Predictor: TypeAlias = Callable[[Any], Any]  # takes one input, or a list if its stage has a `batch`
Findings: TypeAlias = dict[str, Any]  # of JSON values

NETWORK_BATCH = 32
MEMORY_PER_FILE_BYTE = 4  # a worker holds the file, the loaded weights and their activations
# Of a network's input in one call. On a processor, a larger batch only takes more memory.
_BATCH_PIXELS = {"cpu": 1 << 18, "cuda": 1 << 22}
_OUT_OF_MEMORY = re.compile(r"out ?of ?memory|MemoryError|ResourceExhausted|allocate", re.I)

ONE_AT_A_TIME = threading.RLock()
"""Held while any model loads, and while a Python model runs from its files."""


@dataclass(frozen=True)
class Model:
    """A stage's function that loads its predictor when it first meets an image.

    Attributes:
        key: Models with equal keys share what is loaded.
        load: Holds all that it needs, since a worker may see none of the user's files.
    """

    key: str
    load: Callable[[], Predictor] = field(compare=False)

    def predictor(self) -> Any:
        with ONE_AT_A_TIME:
            return _loaded(self, current_device())

    def __call__(self, given: Any) -> Any:
        return self.predictor()(given)


@lru_cache(maxsize=32)
def _loaded(model: Model, _device: str) -> Predictor:
    return model.load()


def unload_models() -> None:
    """Free the memory and the files of this process's models. They load again if called."""
    _loaded.cache_clear()


class NeedsUsersFiles(ValueError):
    """A trial has failed on a machine that has only a copy of the model's evident files."""


@dataclass
class Trials:
    """Lets a run build its models without loading them, as its driver may have no GPU.

    Some of a model's stage is known only once it has been loaded: the files that it reads, and
    what it takes. The first build collects the `wanted` trials, workers make them, and the second
    build uses their `findings`. Outside `deferring`, a model is tried out as it is built.

    Attributes:
        drafts: What a builder keeps from the first build for the second.
    """

    findings: dict[str, Findings] = field(default_factory=dict)
    wanted: dict[str, Callable[[], Findings]] = field(default_factory=dict)
    drafts: dict[str, Any] = field(default_factory=dict)

    @contextmanager
    def deferring(self) -> Iterator[None]:
        token = DEFERRED.set(self)
        try:
            yield
        finally:
            DEFERRED.reset(token)


DEFERRED: ContextVar[Trials | None] = ContextVar("trials", default=None)


def findings_of(key: str, try_out: Callable[[], Findings]) -> Findings | None:
    """None while the trial is still to be made."""
    if (trials := DEFERRED.get()) is None:
        return try_out()
    if key not in trials.findings:
        trials.wanted[key] = try_out
    return trials.findings.get(key)


def new_key() -> str:
    return secrets.token_hex(8)


def network_stage(name: str, model: Model, image: Stage, framing: Framing, **options: Any) -> Stage:
    """For a model whose predictor is `network_batches`."""
    before, after = framing.prepare, partial(framing.finish, name)
    options |= {"batch": NETWORK_BATCH, "input_side": framing.size and max(framing.size)}
    return Stage(name, model, (image,), before=before, after=after, **options)


@dataclass
class Batches:
    """Calls `run` on lists of at most `most`, and halves that for good if a list is too long."""

    run: Callable[[list[Array]], Sequence[Any]]
    most: int
    is_too_long: Callable[[Exception], Any] = lambda error: _OUT_OF_MEMORY.search(repr(error))

    def __call__(self, inputs: list[Array]) -> list[Any]:
        results, most = list[Any](), self.most
        while batch := inputs[len(results) : len(results) + most]:
            try:
                results += self.run(batch)
            except Exception as error:
                if len(batch) == 1 or not self.is_too_long(error):
                    raise
                most = len(batch) // 2
            else:
                self.most = most
        return results


def network_batches(forward: Callable[[Array], Array], most: int, device: str) -> Predictor:
    """From prepared images to each one's output. `forward` takes (B, H, W, 3)."""

    def run(batch: list[Array]) -> Sequence[Array]:
        result = forward(np.stack(batch))
        if len(batch) == 1:
            return [result]
        if len(result) != len(batch):
            raise ValueError("the network gave one output for a whole batch")
        return np.split(result, len(batch))

    @lru_cache(maxsize=256)
    def batches_of(shape: tuple[int, ...]) -> Batches:
        fitting = _BATCH_PIXELS[device] // (shape[0] * shape[1])
        # Any error may come from the length: many networks only claim to take batches.
        return Batches(run, max(1, min(most, fitting)), lambda _: True)

    def predict(inputs: list[Array]) -> list[Array]:
        alike = defaultdict(list)
        for position, pixels in enumerate(inputs):
            alike[pixels.shape].append(position)
        results: dict[int, Array] = {}
        for shape, positions in alike.items():
            outputs = batches_of(shape)([inputs[position] for position in positions])
            results.update(zip(positions, outputs, strict=True))
        return [results[position] for position in range(len(inputs))]

    return predict


def checked_map(result: Any, shape: tuple[int, ...], name: str) -> Map:
    """A model's result as a map of `shape`, not stretched. Axes of length 1 may come and go."""
    what = f"the map of the model {name}"
    if hasattr(result, "detach"):  # a tensor, which may be on a GPU
        result = (result.float() if result.is_floating_point() else result).detach().cpu()
    try:
        values = np.asarray(result)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{what} is not an array: {error}") from error
    if values.dtype == object:
        raise ValueError(f"{what} is not an array but {type(result).__name__}")
    if values.squeeze().shape != tuple(side for side in shape if side != 1):
        raise ValueError(f"{what} has shape {values.shape}, but the image's is {shape}")
    # A copy, since a model may fill the same buffer for its next image.
    return quantise(values.reshape(shape), what).copy()
