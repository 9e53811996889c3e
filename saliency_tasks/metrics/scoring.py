"""Scores of a caller's own arrays."""

from numpy.typing import ArrayLike

from saliency_tasks.arrays import as_map
from saliency_tasks.metrics.evaluation import evaluate
from saliency_tasks.metrics.masks import prepare_mask
from saliency_tasks.metrics.rows import LEVELS, METRICS
from saliency_tasks.metrics.thresholds import curves_of


def score(saliency: ArrayLike, mask: ArrayLike, *, stretch: bool = True) -> dict[str, float]:
    """Every metric of one (H, W) map against its mask, by name.

    Args:
        saliency: Floats in [0, 1], uint8, uint16 or bool. It is scored at 8 bits, as it would be
            saved, and resized bilinearly if the mask has another size.
        mask: Booleans, 0/1, or grey levels, of which those above 128/255 are the object.
        stretch: Whether a map that is not constant is first stretched to its full range.

    For one image `max_f`, `pooled_f` and `best_f` are the same number.
    """
    row = evaluate(as_map(saliency), prepare_mask(mask), stretch=stretch)
    scores = dict(zip(METRICS, row[: len(METRICS)].tolist(), strict=True))
    *_, e = curves_of(row[len(METRICS) :].reshape(2, LEVELS))
    best_f = scores["best_f"]
    return {"max_f": best_f, "pooled_f": best_f, "max_e": float(e.max()), **scores}
