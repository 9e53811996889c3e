"""OC-LTP's speed against a NumPy peer, and its superpixels' quality against scikit-image's."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import reference_ocltp
from benchmarks.timing import print_table, reference_slico, sample, seconds_each, use_one_core
from saliency_tasks import detect
from saliency_tasks.superpixels import slico

ROUNDS = 5
TIMED_IMAGES = 20
SEGMENTED_IMAGES = 200


def achievable_accuracy(labels: np.ndarray, mask: np.ndarray) -> float:
    """The share of pixels that are right when each superpixel takes its majority's side."""
    areas, inside = np.bincount(labels.ravel()), np.bincount(labels.ravel(), mask.ravel())
    return float(np.maximum(inside, areas - inside).sum() / labels.size)


def main(data: Path) -> None:
    """Print both tables. `data` is the folder that holds ECSSD."""
    use_one_core()
    our_slico = partial(slico, count=100)

    images = sample(data / "ECSSD/images", TIMED_IMAGES)
    contenders: list[Callable[[np.ndarray], np.ndarray]] = [
        partial(detect, method="ocltp"),
        reference_ocltp.detect,
        our_slico,
        reference_slico,
    ]
    # They take turns, so that a busy spell of the machine does not fall on one alone.
    rounds = [[seconds_each(each, images, repeats=1) for each in contenders] for _ in range(ROUNDS)]
    ours, peer, our_superpixels, peer_superpixels = np.min(rounds, axis=0)
    print_table(
        ["Work", "Peer", "Ours (ms)", "Peer's (ms)", "Times as fast"],
        [
            [work, name, 1e3 * mine, 1e3 * theirs, theirs / mine]
            for work, name, mine, theirs in [
                ("OC-LTP", "scikit-image's SLICO and NumPy", ours, peer),
                ("OC-LTP", "scikit-image's SLICO alone", ours, peer_superpixels),
                ("Superpixels", "scikit-image's SLICO", our_superpixels, peer_superpixels),
            ]
        ],
    )

    images = sample(data / "ECSSD/images", SEGMENTED_IMAGES)
    masks = [grey > 128 for grey in sample(data / "ECSSD/ground_truth_mask", SEGMENTED_IMAGES, "L")]
    rows = []
    for name, labels in [
        ("Ours", list(map(our_slico, images))),
        ("scikit-image", list(map(reference_slico, images))),
    ]:
        accuracy = np.mean(list(map(achievable_accuracy, labels, masks)))
        rows.append([name, np.mean([each.max() + 1 for each in labels]), f"{accuracy:.4f}"])
    print_table(["SLICO", "Superpixels per image", "Achievable segmentation accuracy"], rows)
