"""A PyTorch module as a method, with its checkpoint. Only such a model imports this file."""

import pickle
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from saliency_tasks.arrays import Array
from saliency_tasks.models.devices import current_device
from saliency_tasks.models.framing import Framing
from saliency_tasks.models.model import NETWORK_BATCH, Predictor, network_batches

_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model", "net")  # in a training's checkpoint
_WRAPPERS = ("module.", "_orig_mod.")  # what DataParallel and `torch.compile` put before each name


def module_predictor(module: nn.Module, weights: str | None, framing: Framing) -> Predictor:
    """From prepared images to each one's output. The module is changed, and moved to the device."""
    if weights:
        module.load_state_dict(_weights_for(module, Path(weights)))
    if (device := current_device()) == "cuda" and not torch.cuda.is_available():
        raise RuntimeError("this PyTorch cannot use the GPU: replace it, or use the device cpu")
    module.to(device).eval()
    factors, offsets = torch.from_numpy(framing.factors_and_offsets).to(device)
    dtype = next((p.dtype for p in module.parameters() if p.is_floating_point()), torch.float32)

    @torch.no_grad()
    def forward(pixels: Array) -> Array:
        values = torch.from_numpy(pixels).to(device).permute(0, 3, 1, 2).contiguous()
        outputs = list(_tensors(module((values * factors + offsets).to(dtype))))
        if not -len(outputs) <= framing.output < len(outputs):
            raise ValueError(f"the network has no output {framing.output}: it gives {len(outputs)}")
        # A copy, since a module may fill the same buffer for its next batch.
        return outputs[framing.output].to("cpu", torch.float32, copy=True).numpy()

    return network_batches(forward, NETWORK_BATCH, device)


def _tensors(result: Any) -> Iterator[Tensor]:
    if isinstance(result, Tensor):
        yield result
    elif isinstance(result, Mapping | list | tuple):
        for item in result.values() if isinstance(result, Mapping) else result:
            yield from _tensors(item)


def _weights_for(module: nn.Module, path: Path) -> dict[str, Any]:
    saved = _read(path)
    if isinstance(saved, Mapping):
        saved = next((saved[k] for k in _WEIGHT_KEYS if isinstance(saved.get(k), Mapping)), saved)
    if not isinstance(saved, Mapping):
        raise ValueError(f"{path.name} holds no state_dict but {type(saved).__name__}")
    own = module.state_dict()

    def unwrapped(name: str) -> str:
        while name not in own and name.startswith(_WRAPPERS):
            name = name.partition(".")[2]
        return name

    return {unwrapped(name): tensor for name, tensor in saved.items()}


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(
            f"{path.name} is not plain tensors, and loading it could run code: "
            "save it with torch.save(model.state_dict(), FILE)"
        ) from None
