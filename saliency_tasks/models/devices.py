"""This machine's GPUs, and the device that models are called on."""

import ctypes
import os
import subprocess
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from itertools import takewhile
from typing import Literal, TypeAlias, get_args

from saliency_tasks.stage import Stage, in_order

Device: TypeAlias = Literal["auto", "cpu", "cuda"]

GPU = "GPU"  # the resource, as in `dask worker --resources GPU=1`
ONNX_GPU = "saliency-onnx-gpu"  # the same, where ONNX Runtime is built for it
ONNX_ADVICE = "ONNX networks need onnxruntime-gpu in place of onnxruntime to use a GPU"
NO_GPU_HERE = "nvidia-smi lists none here, or CUDA_VISIBLE_DEVICES hides them"

_on_gpu = ContextVar("on_gpu", default=False)


def gpus() -> list[str]:
    """How `CUDA_VISIBLE_DEVICES` names each one that this process may use. It starts no CUDA."""
    listed, visible = _listed(os.environ.get("PATH")), os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None or not listed:
        return list(listed)

    def exists(name: str) -> bool:
        return name.startswith(("GPU-", "MIG-")) or (name.isdigit() and int(name) < len(listed))

    # As in CUDA, a name that is not valid, such as -1, hides all after it.
    return list(takewhile(exists, map(str.strip, visible.split(","))))


@cache
def _listed(_path: str | None) -> tuple[str, ...]:
    with suppress(OSError, subprocess.SubprocessError):
        command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        return tuple(subprocess.check_output(command, text=True, timeout=60).split())
    return ()


@cache
def onnx_has_gpu() -> bool:
    """Without importing ONNX Runtime, which a worker may never need."""
    from importlib.metadata import distributions

    return any(distributions(name="onnxruntime-gpu"))


def gpu_resources(count: float) -> dict[str, float]:
    """What a process of this installation can offer with so many GPUs."""
    return dict.fromkeys([GPU, *[ONNX_GPU] * onnx_has_gpu()], count) if count else {}


def check_offer(device: str, stages: Iterable[Stage], offered: Collection[str], why: str) -> None:
    """Refuse `cuda` unless all that can use a GPU gets one. `why` explains an offer of none."""
    if device not in get_args(Device):
        raise ValueError(f"the device must be auto, cpu or cuda, not {device!r}")
    if device == "cuda" and GPU not in offered:
        raise ValueError(f"the device cuda needs a GPU, but {why}")
    if device == "cuda" and lacks_onnx_gpu(stages, offered):
        raise ValueError(ONNX_ADVICE)


def uses_gpu(stages: Iterable[Stage], offered: Collection[str]) -> bool:
    return any(GPU in s.resources and s.is_served_by(offered) for s in in_order(stages))


def lacks_onnx_gpu(stages: Iterable[Stage], offered: Collection[str]) -> bool:
    wanted = any(ONNX_GPU in stage.resources for stage in in_order(stages))
    return wanted and GPU in offered and ONNX_GPU not in offered


@contextmanager
def on_gpu(is_on: bool = True) -> Iterator[None]:
    """Models that are called inside, by this thread, load on the GPU if they can."""
    token = _on_gpu.set(is_on)
    try:
        yield
    finally:
        _on_gpu.reset(token)


def current_device() -> str:
    return "cuda" if _on_gpu.get() else "cpu"


def has_started_cuda() -> bool:
    """Whether anything in this process has used the GPU, through whichever library."""
    flags, is_active = ctypes.c_uint(), ctypes.c_int()
    with suppress(OSError):
        state = ctypes.CDLL("libcuda.so.1").cuDevicePrimaryCtxGetState
        state(0, ctypes.byref(flags), ctypes.byref(is_active))
    return bool(is_active.value)
