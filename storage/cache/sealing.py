"""Small files that vouch for their own content, so that damage is never read as something else."""

import io
import json
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from xxhash import xxh3_128_hexdigest

_SEAL_LENGTH = 32


class BrokenSeal(ValueError):
    """A file is not as it was written."""


def seal_json(fields: Mapping[str, Any]) -> bytes:
    """A JSON object whose last field is the hash of all bytes before that hash."""
    start = json.dumps({**fields, "seal": ""}).encode().removesuffix(b'"}')
    return _sealed(start) + b'"}'


def unseal_json(data: bytes) -> dict[str, Any]:
    if not data.endswith(b'"}'):
        raise BrokenSeal
    _check(data[:-2])
    return {name: value for name, value in json.loads(data).items() if name != "seal"}


def seal_arrays(arrays: Mapping[str, NDArray[Any]]) -> bytes:
    """An `.npz` file followed by its hash. Zip's own checksums leave the headers out."""
    file = io.BytesIO()
    np.savez(file, np.array(list(arrays)), *arrays.values())
    return _sealed(file.getvalue())


def unseal_arrays(data: bytes) -> dict[str, NDArray[Any]]:
    _check(data)
    names, *arrays = np.load(io.BytesIO(data)).values()
    return dict(zip(names.tolist(), arrays, strict=True))


def seal_parquet(data: bytes) -> bytes:
    """A Parquet file with its hash just before its footer, where no reader looks."""
    footer = _footer_start(data)
    return data[:footer] + xxh3_128_hexdigest(data).encode() + data[footer:]


def unseal_parquet(data: bytes) -> bytes:
    footer = _footer_start(data)
    content = data[: footer - _SEAL_LENGTH] + data[footer:]
    if xxh3_128_hexdigest(content).encode() != data[footer - _SEAL_LENGTH : footer]:
        raise BrokenSeal
    return content


def _footer_start(data: bytes) -> int:
    """Parquet ends in its footer, the footer's length and four magic bytes."""
    return len(data) - 8 - int.from_bytes(data[-8:-4], "little")


def _sealed(content: bytes) -> bytes:
    return content + xxh3_128_hexdigest(content).encode()


def _check(data: bytes) -> None:
    if xxh3_128_hexdigest(memoryview(data)[:-_SEAL_LENGTH]).encode() != data[-_SEAL_LENGTH:]:
        raise BrokenSeal
