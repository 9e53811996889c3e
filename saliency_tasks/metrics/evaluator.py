"""Scores inside a training loop. Tensors are known by their methods, so PyTorch is not needed."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from saliency_tasks.arrays import Array, as_map
from saliency_tasks.metrics.evaluation import evaluate
from saliency_tasks.metrics.extras import (
    evaluate_extras,
    extras_among,
    metric_names,
    prepare_extras,
)
from saliency_tasks.metrics.masks import prepare_mask
from saliency_tasks.metrics.rows import ROW_WIDTH
from saliency_tasks.metrics.totals import Totals


class Evaluator:
    """The scores of all batches so far, in constant memory. It pickles.

    They equal those of a run on the same maps, however the images are batched or divided.

    Args:
        stretch: Whether a map that is not constant is first stretched to its full range.
        metrics: Those of `EXTRA_METRICS` to compute as well.
    """

    def __init__(self, *, stretch: bool = True, metrics: str | Iterable[str] = ()) -> None:
        self.stretch, self.extras = stretch, extras_among(metric_names(metrics))
        self.reset()

    def reset(self) -> None:
        self.totals = Totals()

    def update(self, maps: Any, masks: Any) -> None:
        """Count in a batch. One that is refused counts for nothing.

        Each is an array or a tensor on any device, of shape (B, H, W), (B, 1, H, W) or (H, W), or
        a list of pictures of any sizes. Their values are as for `score`.
        """
        maps, masks = _pictures(maps, "maps"), _pictures(masks, "masks")
        if len(maps) != len(masks):
            raise ValueError(f"the batch has {len(maps)} maps and {len(masks)} masks")
        rows = np.empty((len(maps), ROW_WIDTH))
        extras = np.empty((len(maps), len(self.extras)))
        for at in range(len(maps)):
            saliency, mask = as_map(maps[at]), prepare_mask(masks[at])
            rows[at] = evaluate(saliency, mask, stretch=self.stretch)
            if self.extras:
                prepared = prepare_extras(mask.inside, self.extras)
                extras[at] = evaluate_extras(saliency, prepared, stretch=self.stretch)
        self.totals.add(rows)
        for metric, values in zip(self.extras, extras.T, strict=True):
            self.totals.add_extra(metric, values)

    def compute(self) -> dict[str, float]:
        """Each metric of a run's summary, and the counts `n` and `empty_masks`."""
        totals = self.totals
        return {"n": totals.n, "empty_masks": totals.empty_masks, **totals.summary()}

    def __add__(self, other: Self) -> Self:
        """A new one that has seen the images of both."""
        if (self.stretch, self.extras) != (other.stretch, other.extras):
            raise ValueError("evaluators with different settings cannot be added")
        total = type(self)(stretch=self.stretch, metrics=self.extras)
        total.totals = self.totals + other.totals
        return total

    def gathered(self, group: Any = None) -> Self:
        """A new one that has seen the images of all ranks of `torch.distributed`.

        Every rank of the process `group` must call it.
        """
        from torch import distributed

        each: list[Any] = [None] * distributed.get_world_size(group)
        distributed.all_gather_object(each, self, group)
        return sum(each[1:], each[0])


def _pictures(batch: Any, what: str) -> list[Array]:
    if isinstance(batch, list | tuple):
        arrays = [_as_array(picture) for picture in batch]
    else:
        whole = _as_array(batch)
        # The last would pass for a batch of pictures that are one or three pixels wide.
        if whole.ndim not in (2, 3, 4) or (whole.ndim == 3 and whole.shape[2] in (1, 3)):
            raise ValueError(f"the {what} must be (B, H, W) or (B, 1, H, W), not {whole.shape}")
        arrays = [whole] if whole.ndim == 2 else list(whole)
    return [array[0] if array.ndim == 3 and len(array) == 1 else array for array in arrays]


def _as_array(values: Any) -> Array:
    if hasattr(values, "detach"):
        values = values.detach().cpu()
        values = values.float() if values.is_floating_point() else values  # NumPy has no bfloat16
    return np.asarray(values)
