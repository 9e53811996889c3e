"""The weights file: an .npz of plain numbers, which cannot run code when it is loaded."""

import io
import zipfile
import zlib
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from saliency_tasks.methods.fused.cues import CUES, DISTANCES
from saliency_tasks.methods.fused.network import Weights

FORMAT = 1
"""Raise it whenever the cues or the network change, so that older weights are refused."""

_MOST_BYTES = 32 * 2**20


class Sizes(NamedTuple):
    """Of the network. A file may have any."""

    blocks: int
    width: int
    hidden: int
    heads: int
    message: int  # numbers per head

    def shapes(self) -> dict[str, tuple[int, ...]]:
        blocks, width, hidden, heads, message = self
        return {
            "cue_mean": (CUES, 1),
            "cue_scale": (CUES, 1),
            "log_rate": (heads, len(DISTANCES)),
            "embed": (width, CUES + heads),
            "embed_bias": (width, 1),
            "send": (blocks, heads * message, width),
            "expand": (blocks, hidden, width + heads * message),
            "expand_bias": (blocks, hidden, 1),
            "reduce": (blocks, width, hidden),
            "readout": (1, width),
        }


def read(path: str | None) -> bytes:
    """The checked content of a weights file, by default the shipped one."""
    if path is None:
        return _shipped()
    try:
        with Path(path).expanduser().open("rb") as file:
            content = file.read(_MOST_BYTES + 1)
        decode(content)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise ValueError(
            f"cannot use {path} as weights: {reason}. Give a file made by `saliency fit`"
        ) from None
    return content


@cache
def _shipped() -> bytes:
    return Path(__file__).with_name("weights.npz").read_bytes()


def encode(weights: Weights) -> bytes:
    """The content of a weights file, at half precision."""
    file = io.BytesIO()
    halves = {name: array.astype(np.float16) for name, array in weights.items()}
    np.savez(file, allow_pickle=False, fused_format=FORMAT, **halves)
    return file.getvalue()


@lru_cache(maxsize=8)
def decode(content: bytes) -> Weights:
    """The float32 arrays in a weights file. Callers share them, and must not change them."""
    arrays = _arrays(content)
    if "fused_format" not in arrays:
        raise ValueError("it holds no weights of the fused method")
    if (found := arrays["fused_format"].tolist()) != FORMAT:
        raise ValueError(f"it has format {found}, and this version reads format {FORMAT}")
    try:
        blocks, width, hidden = arrays["reduce"].shape
        heads = len(arrays["log_rate"])
        sizes = Sizes(blocks, width, hidden, heads, max(1, arrays["send"].shape[1] // heads))
    except (LookupError, TypeError, ValueError, ZeroDivisionError):
        raise ValueError("its layers are missing or have the wrong shape") from None
    for name, shape in sizes.shapes().items():
        array = arrays.get(name)
        if array is None or array.shape != shape or not array.size:
            raise ValueError(f"it lacks an array {name!r} of shape {shape}")
        if array.dtype.kind != "f" or not np.isfinite(array).all():
            raise ValueError(f"its array {name!r} must hold finite floating-point numbers")
    return {name: arrays[name].astype(np.float32) for name in sizes.shapes()}


def _arrays(content: bytes) -> Weights:
    too_large = ValueError(f"it is larger than {_MOST_BYTES >> 20} MB")
    if len(content) > _MOST_BYTES:
        raise too_large
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as archive:
            if sum(member.file_size for member in archive.zip.infolist()) <= _MOST_BYTES:
                return {name: np.asarray(archive[name]) for name in archive}
    except (zipfile.BadZipFile, zlib.error, EOFError, MemoryError, RuntimeError, ValueError):
        raise ValueError("it is not an intact .npz file of plain arrays") from None
    raise too_large
