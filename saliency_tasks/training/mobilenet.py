"""MobileNetV3-large (Howard et al. 2019), with its layers named as in timm's checkpoint."""

import torch
from torch import Tensor, nn
from torch.nn import functional

# Each block's kernel, hidden width, output width and squeezed width (0 for none), by stage.
_STAGES = (
    ((3, 16, 16, 0),),
    ((3, 64, 24, 0), (3, 72, 24, 0)),
    ((5, 72, 40, 24), (5, 120, 40, 32), (5, 120, 40, 32)),
    ((3, 240, 80, 0), (3, 200, 80, 0), (3, 184, 80, 0), (3, 184, 80, 0)),
    ((3, 480, 112, 120), (3, 672, 112, 168)),
    ((5, 672, 160, 168), (5, 960, 160, 240), (5, 960, 160, 240)),
)
_STRIDES = (1, 2, 2, 2, 1, 2)
_FIRST_HARDSWISH_STAGE = 3


class MobileNet(nn.Module):
    """The first `stages` stages, of which the first `frozen` and the stem are not trained."""

    def __init__(self, stages: int, frozen: int) -> None:
        super().__init__()
        self.conv_stem = nn.Conv2d(3, 16, 3, 2, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(16)
        self.blocks = nn.ModuleList([nn.Sequential(_FirstBlock())])
        for stage in range(1, stages):
            width, blocks = _STAGES[stage - 1][-1][2], nn.Sequential()
            for kernel, hidden, out, squeezed in _STAGES[stage]:
                stride = 1 if blocks else _STRIDES[stage]
                activation = nn.Hardswish() if stage >= _FIRST_HARDSWISH_STAGE else nn.ReLU()
                blocks.append(_Block(width, kernel, hidden, out, squeezed, stride, activation))
                width = out
            self.blocks.append(blocks)
        self.frozen = [self.conv_stem, self.bn1, *self.blocks[:frozen]]
        for module in self.frozen:
            module.requires_grad_(False)

    def train(self, mode: bool = True) -> "MobileNet":
        super().train(mode)
        for module in self.frozen:
            module.eval()
        return self

    def forward(self, pixels: Tensor) -> list[Tensor]:
        """The output of each stage."""
        features, outputs = functional.hardswish(self.bn1(self.conv_stem(pixels))), []
        for stage in self.blocks:
            outputs.append(features := stage(features))
        return outputs


class _FirstBlock(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_dw, self.bn1 = _Depthwise(16, 3, 1), _norm(16)
        self.conv_pw, self.bn2 = nn.Conv2d(16, 16, 1, bias=False), _norm(16)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.bn2(self.conv_pw(self.bn1(self.conv_dw(features)).relu()))


class _Block(nn.Module):
    """An inverted residual: widen, filter each channel, weigh the channels, and narrow."""

    def __init__(
        self,
        width: int,
        kernel: int,
        hidden: int,
        out: int,
        squeezed: int,
        stride: int,
        activation: nn.Module,
    ) -> None:
        super().__init__()
        self.conv_pw, self.bn1 = nn.Conv2d(width, hidden, 1, bias=False), _norm(hidden)
        self.conv_dw, self.bn2 = _Depthwise(hidden, kernel, stride), _norm(hidden)
        self.se = _SqueezeExcite(hidden, squeezed) if squeezed else nn.Identity()
        self.conv_pwl, self.bn3 = nn.Conv2d(hidden, out, 1, bias=False), _norm(out)
        self.activation, self.is_residual = activation, stride == 1 and width == out

    def forward(self, features: Tensor) -> Tensor:
        hidden = self.activation(self.bn1(self.conv_pw(features)))
        hidden = self.se(self.activation(self.bn2(self.conv_dw(hidden))))
        result = self.bn3(self.conv_pwl(hidden))
        return features + result if self.is_residual else result


class _Depthwise(nn.Conv2d):
    """Avoids the gradients for which PyTorch has no fast processor kernel.

    They are those of 5x5 weights, and those of a strided filter's input in bfloat16.
    """

    def __init__(self, width: int, kernel: int, stride: int) -> None:
        super().__init__(width, width, kernel, stride, kernel // 2, groups=width, bias=False)
        self.requires_grad_(kernel == 3)

    def forward(self, features: Tensor) -> Tensor:
        if features.is_cuda or self.stride == (1, 1) or not features.requires_grad:
            return super().forward(features)
        with torch.autocast(features.device.type, enabled=False):
            return super().forward(features.float()).to(features.dtype)


class _SqueezeExcite(nn.Module):
    def __init__(self, width: int, squeezed: int) -> None:
        super().__init__()
        self.conv_reduce = nn.Conv2d(width, squeezed, 1)
        self.conv_expand = nn.Conv2d(squeezed, width, 1)

    def forward(self, features: Tensor) -> Tensor:
        squeezed = self.conv_reduce(functional.adaptive_avg_pool2d(features, 1)).relu()
        return features * functional.hardsigmoid(self.conv_expand(squeezed))


def _norm(width: int) -> nn.BatchNorm2d:
    # Batches are small, so the running statistics average over more of them than is usual.
    return nn.BatchNorm2d(width, momentum=0.03)
