"""DINOv2 (Oquab et al. 2024), whose last blocks are adapted by low-rank updates (Hu et al. 2022).

The pretrained weights never change, so a trained network holds only the updates.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from saliency_tasks.training.projection import Projection

PATCH = 14
WIDTH = 768
BLOCKS = 12
_HEAD_WIDTH = 64
_PRETRAINED_GRID = 37


class Dinov2(nn.Module):
    """Gives the patch tokens after each block in `taps`. The last `adapted` blocks are trained."""

    def __init__(self, taps: tuple[int, ...], adapted: int) -> None:
        super().__init__()
        self.taps = taps
        self.patches = nn.Conv2d(3, WIDTH, PATCH, PATCH)
        self.class_token = nn.Parameter(torch.zeros(1, 1, WIDTH))
        self.positions = nn.Parameter(torch.zeros(1, 1 + _PRETRAINED_GRID**2, WIDTH))
        self.requires_grad_(False)
        self.blocks = nn.ModuleList(_Block(block >= BLOCKS - adapted) for block in range(BLOCKS))

    def forward(self, pixels: Tensor) -> list[Tensor]:
        patches = self.patches(pixels)
        known = self.positions[:, 1:].unflatten(1, (_PRETRAINED_GRID, -1)).permute(0, 3, 1, 2)
        patches = patches + functional.interpolate(known, patches.shape[2:], mode="bicubic")
        first = (self.class_token + self.positions[:, :1]).expand(pixels.shape[0], -1, -1)
        tokens, outputs = torch.cat([first, patches.flatten(2).mT], dim=1), []
        for number, block in enumerate(self.blocks):
            tokens = block(tokens)
            if number in self.taps:
                outputs.append(tokens)
        return outputs


class _Block(nn.Module):
    def __init__(self, adapted: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(WIDTH, eps=1e-6) for _ in range(2))
        self.scale1, self.scale2 = (nn.Parameter(torch.ones(WIDTH)) for _ in range(2))
        self.requires_grad_(False)
        self.project = Projection(WIDTH, 3 * WIDTH, adapted)
        self.mix = Projection(WIDTH, WIDTH, adapted)
        self.expand = Projection(WIDTH, 4 * WIDTH, adapted)
        self.reduce = Projection(4 * WIDTH, WIDTH, adapted)

    def forward(self, tokens: Tensor) -> Tensor:
        projected = self.project(self.norm1(tokens))
        if torch.onnx.is_in_onnx_export():  # ONNX Runtime's own operator is faster
            mixed = torch.onnx.ops.symbolic(
                "com.microsoft::MultiHeadAttention",
                projected.chunk(3, dim=2),
                {"num_heads": WIDTH // _HEAD_WIDTH},
                dtype=tokens.dtype,
                shape=tokens.shape,
                version=1,
            )
        else:
            mixed = attend(projected, _HEAD_WIDTH)
        tokens = tokens + self.scale1 * self.mix(mixed)
        return tokens + self.scale2 * self.reduce(functional.gelu(self.expand(self.norm2(tokens))))


def attend(projected: Tensor, head_width: int) -> Tensor:
    """Attention, given each token's query, key and value side by side in its channels.

    On a processor it is written out, since the fused kernel took twice as long in bfloat16.
    """
    heads = projected.unflatten(2, (3, -1, head_width)).permute(2, 0, 3, 1, 4)
    query, key, value = heads.unbind()
    if projected.is_cuda:
        mixed = functional.scaled_dot_product_attention(query, key, value)
    else:
        mixed = ((query * head_width**-0.5) @ key.mT).softmax(dim=-1) @ value
    return mixed.transpose(1, 2).flatten(2)
