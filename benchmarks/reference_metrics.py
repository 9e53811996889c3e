"""The extra metrics of a uint8 map and a boolean mask: by PySODMetrics, or from their papers."""

from collections.abc import Callable
from functools import partial

import cv2
import numpy as np
import py_sod_metrics as peer

SQUARE = np.ones((3, 3), np.uint8)


def boundary_iou(found: np.ndarray, truth: np.ndarray) -> float:
    depth = max(1, round(0.02 * np.hypot(*truth.shape)))

    def rim(mask: np.ndarray) -> np.ndarray:
        framed = cv2.copyMakeBorder(mask.view(np.uint8), 1, 1, 1, 1, cv2.BORDER_CONSTANT)
        return mask ^ cv2.erode(framed, SQUARE, iterations=depth)[1:-1, 1:-1].view(bool)

    ours, true = rim(found), rim(truth)
    return (ours & true).sum() / max((ours | true).sum(), 1)


def mean_boundary_accuracy(found: np.ndarray, truth: np.ndarray) -> float:
    accuracies = []
    for step in range(5):
        radius = 1 + int((sum(truth.shape) / 300 - 1) / 5 * step)
        disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1, 2 * radius + 1))
        band = cv2.morphologyEx(truth.view(np.uint8), cv2.MORPH_GRADIENT, disc) > 0
        accuracies.append(np.mean(found[band] == truth[band] if band.any() else found == truth))
    return float(np.mean(accuracies))


def boundary_f(found: np.ndarray, truth: np.ndarray) -> float:
    y, x = np.ogrid[-3:4, -3:4]
    disc = (y * y + x * x <= 9).astype(np.uint8)
    ours, true = (m.view(np.uint8) - cv2.erode(m.view(np.uint8), SQUARE) for m in (found, truth))
    precision = (ours & cv2.dilate(true, disc)).sum() / max(ours.sum(), 1)
    recall = (true & cv2.dilate(ours, disc)).sum() / max(true.sum(), 1)
    return 1.3 * precision * recall / (0.3 * precision + recall or 1)


def _cut(measure: Callable[..., float], saliency: np.ndarray, mask: np.ndarray) -> float:
    """Stretches only the 256 levels, which spares the reference a pass in floating point."""
    levels, low, high = np.arange(256) / 255, saliency.min(), saliency.max()
    if low < high:
        levels = (levels - levels[low]) / (levels[high] - levels[low])
    return measure(saliency >= int(np.argmax(levels > 0.5)), mask)


def _binary(handler: type, saliency: np.ndarray, mask: np.ndarray) -> float:
    measure = peer.FmeasureV2({"it": handler(False, False, with_binary=True)})
    measure.step(saliency, mask * np.uint8(255))
    return measure.get_results()["it"]["binary"]


def _effort(saliency: np.ndarray, mask: np.ndarray) -> float:
    (measure := peer.HumanCorrectionEffortMeasure()).step(saliency, mask * np.uint8(255))
    return measure.get_results()["hce"]


REFERENCES = {
    "dice": partial(_binary, peer.DICEHandler),
    "iou": partial(_binary, peer.IOUHandler),
    "boundary_iou": partial(_cut, boundary_iou),
    "mba": partial(_cut, mean_boundary_accuracy),
    "boundary_f": partial(_cut, boundary_f),
    "hce": _effort,
}
