"""DINOv2's linear layers, which take nearly all of its time, in 8-bit arithmetic.

Each token has a scale of its own, since a few of DINOv2's tokens are far larger than the rest,
and since a result must not depend on the other images of a batch.
"""

from typing import Any

import torch
from torch import Tensor, nn

_RANK = 32
_TOKEN_LEVELS = 127


class Projection(nn.Module):
    """The pretrained weights `levels * steps`, plus the update `up @ down` if it is `adapted`.

    Attributes:
        in_integers: Whether training rounds the tokens too, as the ONNX file does. That is twice
            as fast as bfloat16, but only once compiled, and on a processor with VNNI.
    """

    levels: Tensor
    steps: Tensor
    bias: Tensor

    def __init__(self, width: int, out: int, adapted: bool) -> None:
        super().__init__()
        self.register_buffer("levels", torch.zeros(width, out, dtype=torch.int8))
        self.register_buffer("steps", torch.ones(out))
        self.register_buffer("bias", torch.zeros(out))
        self.adapted, self.in_integers = adapted, False
        if adapted:
            self.down = nn.Parameter(torch.randn(_RANK, width) * width**-0.5)
            self.up = nn.Parameter(torch.zeros(out, _RANK))

    def forward(self, tokens: Tensor) -> Tensor:
        if torch.onnx.is_in_onnx_export():
            result = self._product_in_onnx(tokens)
        elif self.in_integers:
            result = _IntegerProduct.apply(tokens, self.levels, self.steps)
        else:
            result = tokens @ (self.levels * self.steps)
        if self.adapted:
            result = result + tokens @ self.down.T @ self.up.T
        return result + self.bias.to(result.dtype)

    def _product_in_onnx(self, tokens: Tensor) -> Tensor:
        scales = _scales(tokens)
        one, middle = torch.tensor(1.0), torch.tensor(128, dtype=torch.uint8)
        rounded = torch.onnx.ops.symbolic(
            "QuantizeLinear", (tokens / scales, one, middle), dtype=torch.uint8, shape=tokens.shape
        )
        return scales * torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            (rounded, self.levels, one, self.steps, middle),
            dtype=torch.float32,
            shape=(*tokens.shape[:-1], len(self.steps)),
            version=1,
        )


class _IntegerProduct(torch.autograd.Function):
    """`tokens @ (levels * steps)`. Gradients pass through as if nothing had been rounded."""

    @staticmethod
    def forward(context: Any, tokens: Tensor, levels: Tensor, steps: Tensor) -> Tensor:
        context.save_for_backward(levels, steps)
        return _product(tokens, levels) * steps

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        levels, steps = context.saved_tensors
        return _product(gradient * steps, levels.T), None, None


def _product(tokens: Tensor, levels: Tensor) -> Tensor:
    """PyTorch has no public product of integer matrices that sums in 32 bits."""
    rows = tokens.flatten(0, 1).float()
    scales = _scales(rows)
    sums = torch._int_mm((rows / scales).round().to(torch.int8), levels)
    return (sums * scales).unflatten(0, tokens.shape[:2])


def _scales(tokens: Tensor) -> Tensor:
    return tokens.abs().amax(dim=-1, keepdim=True).clamp(min=1e-30) / _TOKEN_LEVELS
