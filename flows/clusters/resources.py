"""What each worker offers, and how many workers a machine has room for."""

from collections.abc import Callable, Collection, Mapping, Sequence

from dask.system import CPU_COUNT

from flows.errors import BadSettings
from flows.graph.stages import resolution_of
from saliency_tasks.models.devices import (
    GPU,
    ONNX_ADVICE,
    check_offer,
    gpu_resources,
    lacks_onnx_gpu,
)
from saliency_tasks.stage import Stage, in_order

CORE = "saliency-core"  # a thread that has no GPU to keep busy. All other tasks ask for one.
WORKER_BYTES, FULL_SIZE_BYTES = 0.75e9, 1e9  # the second is what whole photographs add


def worker_resources(gpus: float, threads: int) -> dict[str, float]:
    return gpu_resources(gpus) | ({CORE: threads - gpus} if threads > gpus else {})


def usable(offered: Collection[str], device: str) -> set[str]:
    """Of what the workers offer. Without a GPU to keep free, any worker may take any task."""
    if GPU in offered and device != "cpu":
        return set(offered)
    return set(offered) - {GPU, CORE}


def check_device(
    device: str,
    stages: Sequence[Stage],
    offered: Collection[str],
    why_none: str,
    note: Callable[[str], None],
) -> None:
    try:
        check_offer(device, stages, offered, why_none)
    except ValueError as error:
        raise BadSettings(str(error)) from None
    if device == "auto" and lacks_onnx_gpu(stages, offered):
        note(f"{ONNX_ADVICE}, so they run on the processors.")


def fitting_workers(stages: Sequence[Stage], memory: float, *, on_gpu: Mapping[str, float]) -> int:
    """One for each core, as far as `memory` holds them. They load nothing that a GPU runs."""
    loaded = (s for s in in_order(stages) if not s.is_served_by(on_gpu))
    each = WORKER_BYTES + sum(stage.memory for stage in loaded)
    each += FULL_SIZE_BYTES * any(resolution_of(stage) is None for stage in stages)
    return max(1, min(CPU_COUNT, int(memory // each)))
