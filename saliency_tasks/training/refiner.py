"""Train the network that refines the edges of cut-outs.

python -m saliency_tasks.training.refiner IMAGES MASKS refiner.onnx
"""

import argparse
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from saliency_tasks.arrays import Array, read_only
from saliency_tasks.pictures.colours import in_cells, local_colours
from saliency_tasks.pictures.matting import FEATURES, describe
from saliency_tasks.training import composites
from saliency_tasks.training.composites import Labelled, Piece
from saliency_tasks.training.onnx_file import without_notes

STEPS, BATCH, LEARNING_RATE = 20_000, 12, 4e-3
WINDOW = 80  # the middle of a composite, whose local colours then have surroundings
PIECES = 256  # in use at a time. One is replaced at each step
REAL_SHARE = 0.15


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))


class Refiner(nn.Module):
    """A U-Net on blocks of 2 x 2 pixels. It gives each block's four alphas, not yet clipped."""

    def __init__(self) -> None:
        super().__init__()
        self.fine = _layer(FEATURES, 16, 1)
        self.middle = nn.Sequential(_layer(16, 32, stride=2), _layer(32, 32, 1))
        self.coarse = nn.Sequential(_layer(32, 32, stride=2), _layer(32, 32), _layer(32, 32))
        self.middle_up = nn.Sequential(_layer(32, 32), _layer(32, 16, 1))
        self.skip = _layer(FEATURES, 16, 1)
        self.fine_up = _layer(16, 16)
        self.head = nn.Conv2d(16, 12, 1)
        for weights in self.head.parameters():
            nn.init.zeros_(weights)

    def forward(self, features: Tensor) -> Tensor:
        middle = self.middle(self.fine(features))
        middle = self.middle_up(middle + _doubled(self.coarse(middle)))
        fine = self.fine_up(self.skip(features) + _doubled(middle))
        offset, trust, nearness = self.head(fine).split(4, dim=1)
        rough, implied, nearer = features[:, :12].split(4, dim=1)
        return 0.5 + rough + offset + trust * (implied - rough) + nearness * nearer


def _doubled(values: Tensor) -> Tensor:
    return functional.interpolate(values, scale_factor=2.0)


def example(
    photographs: Sequence[Labelled], pieces: Sequence[Piece], random: Generator
) -> tuple[Array, Array]:
    """The refiner's input, and the true alpha."""
    if random.random() < REAL_SHARE:
        image, alpha = composites.real_edge(photographs, random)
    else:
        piece = composites.one_of(pieces, random)
        ground = composites.texture(photographs, random)
        image, alpha = composites.composite(piece, ground, random), piece.alpha
    turns = int(random.integers(4))
    image = read_only(np.rot90(image, turns)[..., random.permutation(3)])
    alpha = read_only(np.rot90(alpha, turns))
    rough = read_only(composites.rough_map(alpha, random))
    top, left = random.integers(16, composites.SIDE - WINDOW - 15, 2).tolist()
    features = np.empty((FEATURES, WINDOW // 2, WINDOW // 2), np.float32)
    describe(image, rough, *local_colours(in_cells(image), in_cells(rough)), top, left, features)
    return features, alpha[None, top : top + WINDOW, left : left + WINDOW] / np.float32(255)


def loss_of(blocks: Tensor, truth: Tensor) -> Tensor:
    """The error of alpha and of its slopes. Overshooting a true 0 or 1 is free: it is clipped."""
    error = functional.pixel_shuffle(blocks, 2) - truth
    error = error * ~(((truth == 0) & (error < 0)) | ((truth == 1) & (error > 0)))
    slopes = error.diff(dim=2).abs().mean() + error.diff(dim=3).abs().mean()
    return error.abs().mean() + slopes / 2


def train(
    photographs: Sequence[Labelled], steps: int, checkpoint: Path, seconds: float = np.inf
) -> Refiner | None:
    """Goes on from the checkpoint, if there is one. Returns None if the time ran out first."""
    torch.manual_seed(0)
    network = Refiner().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    optimiser = torch.optim.AdamW(network.parameters(), LEARNING_RATE, (0.9, 0.99), fused=True)
    first, end, losses = 0, time.monotonic() + seconds, []
    if checkpoint.exists():
        first, weights, moments = torch.load(checkpoint)
        network.load_state_dict(weights)
        optimiser.load_state_dict(moments)
    random = np.random.default_rng(first)
    pieces = [composites.make_piece(photographs, random) for _ in range(min(PIECES, steps))]
    for step in range(first, steps):
        pieces[step % len(pieces)] = composites.make_piece(photographs, random)
        examples = zip(*(example(photographs, pieces, random) for _ in range(BATCH)), strict=True)
        features, truth = (torch.from_numpy(np.stack(each)) for each in examples)
        loss = loss_of(network(features.contiguous(memory_format=torch.channels_last)), truth)
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(network.parameters(), 0.5)
        rate = min((step + 1) / 100, 1, 2 * (1 - step / steps))
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * rate
        optimiser.step()
        losses.append(loss.item())
        if (is_late := time.monotonic() > end) or len(losses) == 500 or step + 1 == steps:
            torch.save((step + 1, network.state_dict(), optimiser.state_dict()), checkpoint)
            print(f"step {step + 1}: loss {np.mean(losses):.4f}", flush=True)
            losses.clear()
        if is_late:
            return None
    return network


def to_onnx(network: Refiner) -> bytes:
    program = torch.onnx.export(
        network.to(memory_format=torch.contiguous_format).eval(),  # type: ignore[call-overload]
        (torch.zeros(1, FEATURES, 48, 64),),
        output_names=["alpha"],
        dynamic_shapes=({axis: 4 * torch.export.Dim(f"quarter{axis}") for axis in (2, 3)},),
        opset_version=20,
        verbose=False,
    )
    assert program
    return without_notes(program.model_proto).SerializeToString()


def read_photographs(images: Path, masks: Path) -> list[Labelled]:
    return [
        (
            np.asarray(cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)),
            np.asarray(cv2.imread(str(masks / f"{path.stem}.png"), cv2.IMREAD_GRAYSCALE)),
        )
        for path in sorted(images.iterdir())
    ]


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    for name in ("images", "masks", "out"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--seconds", type=float, default=np.inf, help="stop early, to go on later")
    given = parser.parse_args()
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    photographs = read_photographs(given.images, given.masks)
    if network := train(photographs, given.steps, given.out.with_suffix(".pt"), given.seconds):
        given.out.write_bytes(to_onnx(network))


if __name__ == "__main__":
    main()
