"""Each extra metric alone against its reference, in time and in value, with nothing prepared."""

from functools import partial
from pathlib import Path

import cv2
import numpy as np

from benchmarks.reference_metrics import REFERENCES
from benchmarks.timing import print_table, sample, seconds_each, use_one_core
from saliency_tasks import detect
from saliency_tasks.arrays import as_map
from saliency_tasks.metrics.extras import evaluate_extras, prepare_extras

SIZES = {"400x300": ((400, 300), 40), "4 MP": ((2310, 1732), 4)}  # and how many pictures

Pair = tuple[np.ndarray, np.ndarray]  # an 8-bit map and a boolean mask


def ours(metric: str, pair: Pair) -> float:
    return evaluate_extras(pair[0], prepare_extras(pair[1], [metric]))[0]


def theirs(metric: str, pair: Pair) -> float:
    return REFERENCES[metric](*pair)


def pairs_at(data: Path, size: tuple[int, int], count: int) -> list[Pair]:
    """The maps are those of `neural` and the published ones of HS, in turn."""
    images = sample(data / "ECSSD" / "images", count)
    maps = sample(data / "ECSSD-maps" / "HS", count, "L")
    maps[::2] = [as_map(detect(image)) for image in images[::2]]
    masks = sample(data / "ECSSD" / "ground_truth_mask", count, "L")
    return [
        (cv2.resize(a, size), cv2.resize(b, size) > 128) for a, b in zip(maps, masks, strict=True)
    ]


def main(data: Path) -> None:
    use_one_core()
    rows = []
    for name, (size, count) in SIZES.items():
        pairs = pairs_at(data, size, count)
        for metric in REFERENCES:
            own, peer = partial(ours, metric), partial(theirs, metric)
            gap = max(abs(own(pair) - peer(pair)) for pair in pairs)
            slow = 1e3 * seconds_each(peer, pairs, 1 if metric == "hce" else 10)
            fast = 1e3 * seconds_each(own, pairs, 10)
            rows.append((metric, name, slow, fast, slow / fast, float(gap)))
    header = ["Metric", "Size", "Reference, ms", "Ours, ms", "Times as fast", "Largest difference"]
    print_table(header, rows)
