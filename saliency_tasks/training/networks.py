"""The two networks: a pretrained backbone that finds the object, and a decoder that outlines it."""

import shutil
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from saliency_tasks.training import dinov2
from saliency_tasks.training.mobilenet import MobileNet
from saliency_tasks.training.projection import Projection

_DARKEST_WHITE = 12  # of 255. Anything darker is noise, and is not brightened to full scale.


class Network(nn.Module):
    """Takes RGB uint8 (batch, side, side, 3), where `side` is a multiple of 32.

    Gives logits of the same size, and those of a coarse level, which only training uses.
    """

    mobilenet: MobileNet
    decoder: "_Decoder"
    mean: Tensor
    spread: Tensor
    patch_mean: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name, values in (("mean", [0.485, 0.456, 0.406]), ("spread", [0.229, 0.224, 0.225])):
            self.register_buffer(name, torch.tensor(values).view(3, 1, 1), persistent=False)
        # As a convolution, which ONNX Runtime runs five times as fast as pooling.
        patch_mean = torch.eye(3)[..., None, None].repeat(1, 1, 4, 4) / 16
        self.register_buffer("patch_mean", patch_mean, persistent=False)

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        pixels = images.permute(0, 3, 1, 2).float()
        # Dividing by the brightest patch takes out the exposure, and ignores a lone hot pixel.
        white = functional.conv2d(pixels, self.patch_mean, stride=4).amax((1, 2, 3), keepdim=True)
        scale = 1 / (white.clamp(min=_DARKEST_WHITE) * self.spread)
        pixels = pixels * scale - self.mean / self.spread
        return self.decoder(pixels, *self.encode(pixels))

    def encode(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Features that know the whole scene, and finer ones from coarse to fine."""
        raise NotImplementedError

    def compile_for_processor(self) -> None:
        """Spend time now to make a long training faster, where that helps."""

    def own_weights(self) -> dict[str, Tensor]:
        """All but DINOv2's pretrained weights, which come from the model hub."""
        trained = {name for name, weight in self.named_parameters() if weight.requires_grad}
        return {
            name: weight
            for name, weight in self.state_dict().items()
            if name in trained or not name.startswith("dinov2.")
        }


class Small(Network):
    """`neural`: MobileNetV3 with attention on its coarsest level."""

    def __init__(self) -> None:
        super().__init__()
        self.mobilenet = MobileNet(stages=6, frozen=2)
        self.context = _Context(160, blocks=2)
        self.decoder = _Decoder(160, skips=(112, 40, 24, 16), widths=(96, 48, 32, 16))

    def encode(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        half, quarter, eighth, _, sixteenth, coarsest = self.mobilenet(pixels)
        return self.context(coarsest), [sixteenth, eighth, quarter, half]


class Large(Network):
    """`neural-large`: DINOv2 finds the object, and MobileNetV3's first stages show its edges."""

    def __init__(self) -> None:
        super().__init__()
        self.mobilenet = MobileNet(stages=3, frozen=3)
        self.dinov2 = dinov2.Dinov2(taps=(2, 5, 8, 11), adapted=4)
        self.join = nn.Linear(4 * dinov2.WIDTH, 256)
        self.context = _Context(256, blocks=1)
        self.decoder = _Decoder(256, skips=(40, 24, 16), widths=(96, 48, 16))

    def encode(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        grid = pixels.shape[2] // 16
        reduced = functional.interpolate(pixels, (grid * dinov2.PATCH,) * 2, mode="bilinear")
        taps = [functional.layer_norm(each, (dinov2.WIDTH,)) for each in self.dinov2(reduced)]
        tokens = self.join(torch.cat(taps, dim=2))[:, 1:]
        return self.context(tokens.mT.unflatten(2, (grid, grid))), self.mobilenet(pixels)[::-1]

    def compile_for_processor(self) -> None:
        if not shutil.which("g++"):
            return
        for module in self.modules():
            if isinstance(module, Projection):
                module.in_integers = True
        # Only the blocks: compiled by PyTorch 2.13, the decoder's enlarging passed no gradient.
        for block in self.dinov2.blocks:
            block.compile(dynamic=False)


class _Context(nn.Module):
    """Lets every place see every other. A convolution tells attention where each one lies."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.position = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.blocks = nn.Sequential(*(_Attention(width) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width)

    def forward(self, features: Tensor) -> Tensor:
        tokens = (features + self.position(features)).flatten(2).mT
        return self.norm(self.blocks(tokens)).mT.unflatten(2, features.shape[2:])


class _Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.mix = nn.Linear(width, width)
        self.perceptron = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.ReLU(), nn.Linear(2 * width, width)
        )

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = tokens + self.mix(dinov2.attend(self.project(tokens), head_width=32))
        return tokens + self.perceptron(tokens)


class _Decoder(nn.Module):
    """Doubles the resolution level by level, up to the input's, so that thin parts survive."""

    def __init__(self, width: int, skips: Sequence[int], widths: Sequence[int]) -> None:
        super().__init__()
        self.levels = nn.ModuleList(map(_Level, (width, *widths), skips, widths))
        self.colour = nn.Conv2d(3, skips[-1], 4, 2, 1)
        self.coarse = nn.Conv2d(widths[-3], 1, 1)
        self.fine = nn.Conv2d(widths[-1], 4, 1)

    def forward(
        self, pixels: Tensor, features: Tensor, skips: list[Tensor]
    ) -> tuple[Tensor, Tensor]:
        skips, outputs = [*skips[:-1], skips[-1] + self.colour(pixels)], []
        for level, skip in zip(self.levels, skips, strict=True):
            outputs.append(features := level(features, skip))
        return functional.pixel_shuffle(self.fine(features), 2), self.coarse(outputs[-3])


class _Level(nn.Module):
    def __init__(self, coarser: int, skip: int, width: int) -> None:
        super().__init__()
        self.narrow = nn.Conv2d(coarser, width, 1, bias=False)
        self.lateral = nn.Sequential(nn.Conv2d(skip, width, 1, bias=False), nn.BatchNorm2d(width))
        self.filter = nn.Conv2d(width, width, 3, padding=1)

    def forward(self, features: Tensor, skip: Tensor) -> Tensor:
        enlarged = functional.interpolate(self.narrow(features), scale_factor=2, mode="bilinear")
        joined = (enlarged + self.lateral(skip)).relu()
        return (joined + self.filter(joined)).relu()
