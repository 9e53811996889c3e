"""A PyTorch module as a method, with its checkpoint. Only such a model imports this file."""

import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from itertools import dropwhile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from saliency_tasks.arrays import Array
from saliency_tasks.models.devices import current_device
from saliency_tasks.models.framing import Framing
from saliency_tasks.models.model import NETWORK_BATCH, Predictor, network_batches

_WEIGHT_KEYS = ("state_dict", "model_state_dict", "model", "net")  # in a training's checkpoint
_WRAPPERS = ("module", "_orig_mod")  # what DataParallel and `torch.compile` put before each name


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
    own: Any = module.state_dict()
    weights: Any = _renamed(saved, own)
    # A layer tells by its version there whether its weights are of an older form.
    weights._metadata = _renamed(getattr(saved, "_metadata", {}), getattr(own, "_metadata", {}))
    return weights


def _renamed(saved: Mapping[str, Any], own: Iterable[str]) -> OrderedDict[str, Any]:
    """Under the module's own names, whether it or the one that was saved has wrappers.

    Of a wrapper and what it wraps, the second comes later and so takes the name.
    """
    if set(saved) == set(own):  # a layer of its own may be called "module"
        return OrderedDict(saved)
    names = {_unwrapped(name): name for name in own}
    return OrderedDict((names.get(_unwrapped(name), name), each) for name, each in saved.items())


def _unwrapped(name: str) -> str:
    return ".".join(dropwhile(_WRAPPERS.__contains__, name.split(".")))


def _read(path: Path) -> Any:
    if path.suffix == ".safetensors":
        from safetensors.torch import load_file

        return load_file(path)
    if _is_torchscript(path):
        raise ValueError(
            f"{path.name} is a TorchScript program: name a function of `weights` that returns "
            "torch.jit.load(weights)"
        )
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(
            f"{path.name} is damaged, or is not plain tensors and could run code: "
            "save it with torch.save(model.state_dict(), FILE)"
        ) from None


def _is_torchscript(path: Path) -> bool:
    """`torch.load` refuses one with advice that users cannot follow here."""
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())
