"""How well a binary map follows its mask's outline."""

from functools import cache

import cv2

from saliency_tasks.metrics.bits import Bits
from saliency_tasks.metrics.thresholds import BETA_SQUARED

RIM_SHARE = 0.02  # of the picture's diagonal
RADII = 5
_WITHIN_THREE = (3, 2, 2, 0)


def iou(found: Bits, truth: Bits) -> float:
    (both, own), (_, true) = found.overlap(truth), truth.overlap(found)
    return both / max(own + true - both, 1)


def share(part: Bits, of: Bits) -> float:
    shared, whole = of.overlap(part)
    return shared / max(whole, 1)


def rim(mask: Bits) -> Bits:
    height, width = mask.shape
    return mask.rim(max(1, round(RIM_SHARE * (height**2 + width**2) ** 0.5)))


def boundary_iou(found: Bits, true_rim: Bits) -> float:
    """Cheng et al., "Boundary IoU", CVPR 2021."""
    return iou(rim(found), true_rim)


def bands(truth: Bits) -> tuple[Bits, list[Bits]]:
    """The mask, and what lies within each radius of its outline. Without an outline, all does."""
    widest = sum(truth.shape) / 300
    radii = [1 + int((widest - 1) / RADII * step) for step in range(RADII)]
    outside = ~truth
    near = {r: truth.dilated(_disc(r)) & outside.dilated(_disc(r)) for r in set(radii)}
    return truth, [near[r] for r in radii] if near[1].words.any() else [truth | outside]


def mean_boundary_accuracy(found: Bits, prepared: tuple[Bits, list[Bits]]) -> float:
    """Cheng et al., "CascadePSP", CVPR 2020."""
    truth, near = prepared
    wrong = found ^ truth
    return 1 - sum(share(wrong, of=band) for band in near) / len(near)


@cache
def _disc(radius: int) -> tuple[int, ...]:
    """The reaches of OpenCV's ellipse, which the measure's authors use."""
    ellipse = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * radius + 1,) * 2)
    return tuple((ellipse[radius:].sum(axis=1) // 2).tolist())


def outline(mask: Bits) -> tuple[Bits, Bits]:
    """The inner outline, and all that lies within three pixels of it."""
    line = mask.outline()
    return line, line.dilated(_WITHIN_THREE)


def relaxed_boundary_f(found: Bits, prepared: tuple[Bits, Bits]) -> float:
    """Qin et al., "BASNet", CVPR 2019."""
    (own, near_own), (true, near_true) = outline(found), prepared
    precision, recall = share(near_true, of=own), share(near_own, of=true)
    return (1 + BETA_SQUARED) * precision * recall / (BETA_SQUARED * precision + recall or 1)
