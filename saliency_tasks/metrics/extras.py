"""The metrics that are computed only when asked for. Each cuts the map at one half."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Any, NamedTuple

import cv2
import numpy as np

from saliency_tasks.arrays import Array, Map, Mask, resize
from saliency_tasks.metrics import boundaries, effort
from saliency_tasks.metrics.bits import Bits
from saliency_tasks.metrics.rows import LEVELS, SUMMARY_METRICS


class _Metric(NamedTuple):
    measure: Callable[[Bits, Any], float]
    prepare: Callable[[Bits], Any] = lambda truth: truth


def _dice(found: Bits, truth: Bits) -> float:
    iou = boundaries.iou(found, truth)
    return 2 * iou / (1 + iou)


_EXTRAS = {
    "dice": _Metric(_dice),
    "iou": _Metric(boundaries.iou),
    "boundary_iou": _Metric(boundaries.boundary_iou, boundaries.rim),
    "mba": _Metric(boundaries.mean_boundary_accuracy, boundaries.bands),
    "boundary_f": _Metric(boundaries.relaxed_boundary_f, boundaries.outline),
    "hce": _Metric(effort.correction_effort, effort.with_skeleton),
}
EXTRA_METRICS = tuple(_EXTRAS)


def metric_names(given: str | Iterable[str]) -> list[str]:
    """Checks a list of any metrics, or a text such as "s_measure,hce"."""
    known = [*SUMMARY_METRICS, *EXTRA_METRICS]
    texts = given.split(",") if isinstance(given, str) else given
    names = list(dict.fromkeys(filter(None, (str(text).strip().lower() for text in texts))))
    for name in names:
        if name not in known:
            close = "".join(f"did you mean {n!r}? " for n in get_close_matches(name, known, 1))
            raise ValueError(f"there is no metric {name!r}: {close}Use {', '.join(known)}")
    return names


def extras_among(names: Iterable[str]) -> list[str]:
    """In one order, so that the order of asking is no part of a recipe."""
    return sorted(set(names).intersection(EXTRA_METRICS), key=EXTRA_METRICS.index)


@dataclass(frozen=True, eq=False)
class PreparedExtras:
    """What each metric needs of a mask, worked out once for every method and light."""

    shape: tuple[int, ...]
    by_metric: dict[str, Any]


def prepare_extras(mask: Mask, metrics: Sequence[str]) -> PreparedExtras:
    truth = Bits.of(mask)
    return PreparedExtras(mask.shape, {name: _EXTRAS[name].prepare(truth) for name in metrics})


def evaluate_extras(saliency: Map, prepared: PreparedExtras, *, stretch: bool = True) -> Array:
    """The prepared metrics of one uint8 map, which is resized and stretched as for `evaluate`."""
    saliency = resize(saliency, prepared.shape)
    low, high = map(int, cv2.minMaxLoc(saliency)[:2]) if stretch else (0, 0)
    if low == high:
        low, high = 0, LEVELS - 1
    # The very middle is above a half or not as it rounds, step by step as in PySODMetrics.
    middle = (low + high) // 2
    is_above = (middle / 255 - low / 255) / (high / 255 - low / 255) > 0.5
    found = Bits.above(saliency, middle - is_above)
    scores = [_EXTRAS[name].measure(found, mask) for name, mask in prepared.by_metric.items()]
    return np.array(scores, np.float64)
