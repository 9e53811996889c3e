"""The training loop: batches, the loss, the schedule and checkpoints."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from saliency_tasks.arrays import Array
from saliency_tasks.training.augmentation import augment
from saliency_tasks.training.networks import Network
from saliency_tasks.training.optimiser import optimisers_for

CHECKPOINT_SECONDS = 20
_WORTH_COMPILING = 10_000  # pictures. Compiling takes about a minute for each side.
_WARM_UP = 0.03
_DECAY = 0.75  # the last share of the steps, over which the rate falls to nothing


@dataclass(frozen=True)
class Schedule:
    """How long and how fast to train.

    Attributes:
        sides: The pictures' side, by the share of the steps at which it starts. Small pictures
            teach what an object is at a fraction of the cost, and the last ones teach its edges.
        invent: See `augment`.
    """

    epochs: float
    batch: int
    sides: dict[float, int]
    backbone_rate: float
    decoder_rate: float
    invent: bool = True


class Training:
    """Trains `network` in place, from `checkpoint` on if that file exists.

    A step's pictures depend only on the seed and its number, so a resumed training ends as an
    unbroken one would.
    """

    def __init__(
        self,
        network: Network,
        examples: Sequence[Array],
        schedule: Schedule,
        checkpoint: Path,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.network, self.examples, self.schedule = network, examples, schedule
        self.checkpoint, self.seed, self.device = checkpoint, seed, device
        self.done, self.steps = 0, math.ceil(schedule.epochs * len(examples) / schedule.batch)
        self._half = _has_bfloat16(device)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimisers = optimisers_for(
            network,
            backbone_rate=schedule.backbone_rate,
            decoder_rate=schedule.decoder_rate,
            half=self._half,
        )
        if checkpoint.exists():
            self._resume()

    def run(self) -> Iterator[float]:
        """Take the remaining steps, and yield the loss of each."""
        is_long = self.steps * self.schedule.batch >= _WORTH_COMPILING
        if is_long and self.device == "cpu" and self._half:
            self.network.compile_for_processor()
        self.network.train()
        saved = time.monotonic()
        while self.done < self.steps:
            loss = self._step()
            self.done += 1
            if time.monotonic() - saved >= CHECKPOINT_SECONDS or self.done == self.steps:
                self._save()
                saved = time.monotonic()
            yield loss

    def _step(self) -> float:
        progress, sides = (self.done + 0.5) / self.steps, self.schedule.sides
        images, masks, weights = self._batch(sides[max(at for at in sides if at <= progress)])
        with torch.autocast(self.device, torch.bfloat16, enabled=self._half):
            fine, coarse = self.network(images)
        pooled = functional.adaptive_avg_pool2d(masks, coarse.shape[2:])
        loss = _loss(fine, masks, weights) + 0.4 * _loss(coarse, pooled, torch.ones_like(pooled))
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1, error_if_nonfinite=True)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * min(progress / _WARM_UP, 1, (1 - progress) / _DECAY)
            optimiser.step()
            optimiser.zero_grad()
        return loss.item()

    def _batch(self, side: int) -> list[Tensor]:
        """Images, masks in [0, 1], and the weight of each pixel in the loss."""
        size, count = self.schedule.batch, len(self.examples)
        random, pictures = np.random.default_rng([self.seed, 0, self.done]), []
        for position in range(self.done * size, (self.done + 1) * size):
            epoch, place = divmod(position, count)
            example = self.examples[_order(self.seed, epoch, count)[place]]
            image, mask = augment(example, side, random, invent=self.schedule.invent)
            truth = mask.astype(np.float32) / 255
            # A pixel counts by how far it differs from its surroundings, so thin parts count most.
            weight = 1 + 6 * cv2.absdiff(cv2.blur(truth, (side // 28 * 2 + 1,) * 2), truth)
            pictures.append((image, truth[None], weight[None]))
        columns = zip(*pictures, strict=True)
        return [torch.from_numpy(np.stack(column)).to(self.device) for column in columns]

    def _save(self) -> None:
        state = {
            "step": self.done,
            "network": self.network.own_weights(),
            "optimisers": [optimiser.state_dict() for optimiser in self._optimisers],
        }
        torch.save(state, partial := self.checkpoint.with_suffix(".partial"))
        partial.replace(self.checkpoint)

    def _resume(self) -> None:
        state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        self.done = state["step"]
        self.network.load_state_dict(state["network"], strict=False)
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)


def _has_bfloat16(device: str) -> bool:
    """Where it is only emulated, it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, count: int) -> Array:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)


def _loss(logits: Tensor, masks: Tensor, weights: Tensor) -> Tensor:
    """Weighted cross-entropy plus weighted soft IoU, averaged over the pictures."""
    logits, pixels = logits.float(), (1, 2, 3)
    entropy = functional.binary_cross_entropy_with_logits(logits, masks, reduction="none")
    chance = logits.sigmoid()
    shared = (weights * chance * masks).mean(pixels)
    union = (weights * (chance + masks)).mean(pixels) - shared
    slack = 0.002  # of the picture, so that an empty one has an IoU too
    iou = (shared + slack) / (union + slack)
    return ((weights * entropy).mean(pixels) / weights.mean(pixels) + 1 - iou).mean()
