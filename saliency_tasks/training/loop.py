"""The training loop: the loss, the steps and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from saliency_tasks.arrays import Array
from saliency_tasks.training.batches import Batches, Schedule
from saliency_tasks.training.networks import Network
from saliency_tasks.training.optimiser import optimisers_for

CHECKPOINT_SECONDS = 20
_WORTH_COMPILING = 10_000  # pictures. Compiling takes about a minute for each side.
_WARM_UP = 0.03
_DECAY = 0.75  # the last share of the steps, over which the rate falls to nothing
_EDGE_WEIGHT, _COARSE_WEIGHT = 6, 0.4


class Training:
    """Trains `network` in place. It resumes from `checkpoint`, and ends as if never stopped."""

    def __init__(
        self,
        network: Network,
        examples: Sequence[Array],
        schedule: Schedule,
        checkpoint: Path,
        seed: int = 0,
        device: str = "cpu",
    ) -> None:
        self.network, self.checkpoint, self.device = network, checkpoint, device
        self._batches = Batches(examples, schedule, seed)
        self.done, self.steps = 0, self._batches.steps
        self._half = _has_bfloat16(device)
        self._share_of_peak = torch.zeros((), device=device)
        network.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._optimisers = optimisers_for(network, schedule, device=device, half=self._half)
        if checkpoint.exists():
            self._resume()

    def run(self) -> Iterator[float]:
        """Take the remaining steps, and yield the loss of each."""
        on_gpu = self.device == "cuda"
        is_long = self.steps * self._batches.schedule.batch >= _WORTH_COMPILING
        if is_long and not on_gpu and self._half:
            self.network.compile_for_processor()
        torch.backends.cudnn.benchmark = is_long
        step = _Replayed(self._step) if on_gpu else self._step
        self.network.train()
        saved = time.monotonic()
        for batch in self._batches.starting_at(self.done, for_gpu=on_gpu):
            progress = self._batches.progress(self.done)
            self._share_of_peak.fill_(min(progress / _WARM_UP, 1, (1 - progress) / _DECAY))
            if not math.isfinite(loss := step(batch).item()):
                raise FloatingPointError(f"the training diverged at step {self.done + 1}")
            self.done += 1
            if time.monotonic() - saved >= CHECKPOINT_SECONDS or self.done == self.steps:
                self._save()
                saved = time.monotonic()
            yield loss

    def _step(self, batch: Tensor) -> Tensor:
        """Gives the loss, which is NaN if a gradient was not finite."""
        masks, edges = (batch[:, None, ..., channel] / 255 for channel in (3, 4))
        with torch.autocast(self.device, torch.bfloat16, enabled=self._half):
            fine, coarse = self.network(batch[..., :3])
        pooled = functional.adaptive_avg_pool2d(masks, coarse.shape[2:])
        loss = _loss(fine, masks, 1 + _EDGE_WEIGHT * edges)
        loss = loss + _COARSE_WEIGHT * _loss(coarse, pooled, torch.ones_like(pooled))
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(self.network.parameters(), 1)
        for optimiser in self._optimisers:
            for group in optimiser.param_groups:
                group["lr"] = group["peak"] * self._share_of_peak
            optimiser.step()
            optimiser.zero_grad()
        return loss.detach() + 0 * norm

    def _save(self) -> None:
        state = {
            "step": self.done,
            "network": self.network.own_weights(),
            "optimisers": [optimiser.state_dict()["state"] for optimiser in self._optimisers],
        }
        torch.save(state, partial := self.checkpoint.with_suffix(".partial"))
        partial.replace(self.checkpoint)

    def _resume(self) -> None:
        state = torch.load(self.checkpoint, map_location="cpu", weights_only=True)
        self.done = state["step"]
        self.network.load_state_dict(state["network"], strict=False)
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(optimiser.state_dict() | {"state": saved})


class _Replayed:
    """A step as a CUDA graph, since Python takes longer to launch its kernels than they run."""

    _PLAIN_STEPS = 3  # for each side, in which cuDNN and the optimisers set themselves up

    def __init__(self, step: Callable[[Tensor], Tensor]) -> None:
        self._step, self._stream = step, torch.cuda.Stream()
        self._batch, self._calls = torch.empty(0), 0

    def __call__(self, batch: Tensor) -> Tensor:
        if batch.shape != self._batch.shape:
            self._batch, self._calls = torch.empty_like(batch, device="cuda"), 0
        self._batch.copy_(batch)
        self._calls += 1
        if self._calls <= self._PLAIN_STEPS:
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                loss = self._step(self._batch)
            torch.cuda.synchronize()
            return loss
        if self._calls == self._PLAIN_STEPS + 1:
            self._graph = torch.cuda.CUDAGraph()
            # The loader's own thread goes on pinning memory meanwhile.
            with torch.cuda.graph(self._graph, None, self._stream, "thread_local"):
                self._loss = self._step(self._batch)
        self._graph.replay()
        return self._loss


def _has_bfloat16(device: str) -> bool:
    """Where it is only emulated, it is slower than float32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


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
