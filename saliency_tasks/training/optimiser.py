"""Muon (Jordan et al. 2024) for the matrices of a network, and AdamW for the rest.

PyTorch's own Muon takes no convolutions.
"""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from saliency_tasks.training.batches import Schedule

_MOMENTUM = 0.92
_WEIGHT_DECAY = 0.05
_NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)


def optimisers_for(
    network: nn.Module, schedule: Schedule, *, device: str, half: bool
) -> list[torch.optim.Optimizer]:
    """Each group keeps its highest rate as "peak"."""
    matrices: list[dict[str, Any]] = []
    others: list[dict[str, Any]] = []
    for name, part in network.named_children():
        is_backbone = name in ("mobilenet", "dinov2")
        peak = schedule.backbone_rate if is_backbone else schedule.decoder_rate
        trained = [weight for weight in part.parameters() if weight.requires_grad]
        matrices.append({"params": list(filter(_is_matrix, trained)), "peak": peak})
        others.append({"params": [each for each in trained if not _is_matrix(each)], "peak": peak})
    return [
        _Muon(matrices, torch.bfloat16 if half else torch.float32),
        torch.optim.AdamW(
            others, betas=(0.9, 0.99), weight_decay=0, fused=True, capturable=device == "cuda"
        ),
    ]


def _is_matrix(weight: Tensor) -> bool:
    return weight.ndim > 1 and min(weight.shape[:2]) > 4


class _Muon(torch.optim.Optimizer):
    """Steps along the momentum with its singular values made equal, by as much as AdamW would."""

    def __init__(self, groups: Iterable[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        for group in self.param_groups:
            kept = 1 - group["lr"] * _WEIGHT_DECAY
            for weight in group["params"]:
                gradient = weight.grad.flatten(1)
                if not self.state[weight]:
                    self.state[weight]["momentum"] = torch.zeros_like(gradient)
                momentum = self.state[weight]["momentum"].lerp_(gradient, 1 - _MOMENTUM)
                direction = _orthogonal(gradient.lerp(momentum, _MOMENTUM).to(self.dtype))
                size = 0.2 * max(direction.shape) ** 0.5
                weight.mul_(kept).addcmul_(
                    direction.reshape(weight.shape), group["lr"], value=-size
                )


def _orthogonal(matrix: Tensor) -> Tensor:
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonal(matrix.T).T
    linear, cubic, quintic = _NEWTON_SCHULZ
    matrix = matrix / matrix.norm().clamp(min=1e-12)
    for _ in range(5):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
