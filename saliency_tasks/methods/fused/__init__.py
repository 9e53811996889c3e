"""Texture, invariant, contrast and boundary cues in a small learned model.

    pixels      the image at a standard size and brightness, and per-pixel measurements
    regions     superpixels, each described by itself, with means from `totals`
    cues        the distances and contrasts between them
    network     a graph network that gives each a chance of being salient
    refinement  from those chances to a map that follows the image's edges

docs/models/fused.md describes the shipped weights, and `training` makes new ones.
"""

import hashlib
from functools import partial

import numpy as np

from saliency_tasks.arrays import Image, Map
from saliency_tasks.methods.fused.cues import relate
from saliency_tasks.methods.fused.network import forward, sigmoid
from saliency_tasks.methods.fused.pixels import measure
from saliency_tasks.methods.fused.refinement import refine
from saliency_tasks.methods.fused.regions import describe
from saliency_tasks.methods.fused.weights import decode, read
from saliency_tasks.stage import Stage
from saliency_tasks.superpixels import paint, slico

_SUPERPIXEL_COUNTS = (110, 260)
_VOTES = (0.4, 0.6)


def build(image: Stage, *, weights: str | None = None) -> Stage:
    """`weights` is the path of a file from `saliency fit`, in place of the shipped one."""
    content = read(weights)
    fingerprint = hashlib.sha256(content).hexdigest()
    return Stage(
        "fused", partial(predict, weights=content), (image,), version=5, fingerprint=fingerprint
    )


def predict(image: Image, *, weights: bytes) -> Map:
    """The map of `image`, by the content of a weights file."""
    pixels = measure(image)
    if not pixels.edges.any():
        return np.zeros(image.shape[:2], np.uint8)
    segmentations = [slico(pixels.rgb, count=count) for count in _SUPERPIXEL_COUNTS]
    described = [describe(pixels, labels) for labels in segmentations]
    lab, fine = pixels.lab, pixels.fine
    del pixels  # The network then reuses this memory, and fresh pages are slow.
    chance = np.zeros(lab.shape[:2], np.float32)
    for labels, regions, vote in zip(segmentations, described, _VOTES, strict=True):
        logits = forward(decode(weights), *relate(regions)).logits
        chance += paint(labels, vote * sigmoid(logits))
    return refine(chance, lab, fine, image.shape)
