"""Where to crop."""

import re
from fractions import Fraction

import cv2
import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.boxes.subject import Box, Subject

TIE = 0.99  # windows that hold this share of the best one's saliency are as good as it
HEADROOM = 0.04  # of the window's height
HEAD_DEPTH, HAIR = 1.3, 0.5  # in radii of the head: from its middle to the chin, and what may go
_NUMBER = r"\s*([0-9]{1,6}(?:\.[0-9]{1,6})?)\s*"
_RATIO = re.compile(f"{_NUMBER}[:xX/\N{MULTIPLICATION SIGN}]{_NUMBER}")


def window(
    subject: Subject,
    ratio: Fraction,
    *,
    zoom: bool = False,
    pad: bool = False,
    margin: float = 0,
    least_width: int = 1,
) -> Box:
    """The crop of this width over height. By default it is the largest that the image holds.

    With `zoom` it shrinks to the object and its `margin`, but not below `least_width`. With `pad`
    it grows beyond the image where it would cut into those. An image with no object gets neither
    zoom nor margin.
    """
    x0, y0, x1, y1 = subject.box
    room = round(margin * max(x1 - x0, y1 - y0)) if zoom or pad else 0
    x0, x1 = max(0, x0 - room), min(subject.width, x1 + room)
    y0, y1 = max(0, y0 - room), min(subject.height, y1 + room)
    needed = max(Fraction(x1 - x0), (y1 - y0) * ratio)
    largest = min(Fraction(subject.width), subject.height * ratio)
    exact = min(largest, max(needed, Fraction(least_width))) if zoom else largest
    exact = max(exact, needed) if pad else exact
    width, height = max(1, round(exact)), max(1, round(exact / ratio))

    # With no object all places tie, so that the crop is centred.
    weights = subject.saliency if subject.found else np.zeros_like(subject.saliency)
    if subject.found and height < y1 - y0:
        top = _top_with_head(subject, height)
    else:
        top = _place(height, subject.height, y0, y1, weights.sum(axis=1))
    if subject.found and width < x1 - x0:
        weights = weights * _favouring_heads(subject)[:, None]
    left = _place(width, subject.width, x0, x1, weights.sum(axis=0))
    return Box(left, top, left + width, top + height)


def _top_with_head(subject: Subject, window: int) -> int:
    """Where a window starts that is too low for the object: a little above its top.

    In a close-up, it gives up some hair for the chin. The head is taken to be the largest circle
    that fits into the object, until the circles stop growing with their depth.
    """
    radii = cv2.distanceTransform(subject.mask.view(np.uint8), cv2.DIST_L2, 3).max(axis=1)
    radii = np.maximum.accumulate(radii[np.flatnonzero(radii)[0] :])
    middle = int((np.arange(len(radii)) >= HEAD_DEPTH * radii + 3).argmax())
    scale, (_, top, _, bottom) = subject.height / len(subject.mask), subject.box
    chin, hair = scale * (middle + HEAD_DEPTH * radii[middle]), scale * HAIR * radii[middle]
    start = top + max(-HEADROOM * window, min(chin - window, hair))
    return max(0, min(round(start), bottom - window))


def _favouring_heads(subject: Subject) -> Array:
    """A weight for each row of the map, which falls from the object's top to its foot."""
    first, last = np.flatnonzero(subject.mask.max(axis=1))[[0, -1]]
    return np.interp(np.arange(len(subject.mask)), (first, last + 1), (1, 0.1)) ** 2


def _place(window: int, length: int, first: int, end: int, mass: Array) -> int:
    """Where a window starts along one axis, given the object's span and the saliency's profile.

    It holds the object, or lies within one that is too long. Of the best such places it takes the
    one most nearly centred on the object.
    """
    if window >= length:
        return (length - window) // 2
    earliest, latest = np.clip(sorted((first, end - window)), 0, length - window)
    starts = np.arange(earliest, latest + 1)
    edges, running = np.linspace(0, length, len(mass) + 1), np.append(0, mass.cumsum())
    held = np.interp(starts + window, edges, running) - np.interp(starts, edges, running)
    best = starts[held >= TIE * held.max()]
    return int(best[np.abs(2 * best + window - first - end).argmin()])


def parse_ratio(text: str) -> Fraction:
    """Width over height, from text such as "16:9", "1.91:1" or "1920x1080"."""
    match = _RATIO.fullmatch(str(text))
    sides = [Fraction(side) for side in match.groups()] if match else []
    if not sides or not all(sides):
        raise ValueError(
            f"{text!r} is not an aspect ratio: give a positive width and height, such as 16:9"
        )
    return sides[0] / sides[1]
