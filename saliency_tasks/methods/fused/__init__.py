"""The default method: texture, invariant, contrast and boundary cues in a small learned model.

    pixels      the image at a standard size and brightness, and per-pixel measurements
    regions     superpixels, each described by itself
    cues        the distances and contrasts between them
    network     a graph network that gives each a chance of being salient
    refinement  from those chances to a map that follows the image's edges

docs/model-card.md describes the shipped weights, and `training` makes new ones.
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

SUPERPIXEL_COUNTS = (160, 260)


def build(image: Stage, *, weights: str | None = None) -> Stage:
    """`weights` is the path of a file from `saliency fit`, in place of the shipped one."""
    content = read(weights)
    fingerprint = hashlib.sha256(content).hexdigest()
    return Stage(
        "fused", partial(predict, weights=content), (image,), version=4, fingerprint=fingerprint
    )


def predict(image: Image, *, weights: bytes) -> Map:
    """The map of `image`, by the content of a weights file."""
    pixels = measure(image)
    if not pixels.edges.any():
        return np.zeros(image.shape[:2], np.uint8)
    chance = np.zeros(pixels.edges.shape, np.float32)
    for count in SUPERPIXEL_COUNTS:
        labels = slico(pixels.rgb, count=count)
        logits = forward(decode(weights), *relate(describe(pixels, labels))).logits
        chance += paint(labels, sigmoid(logits) / len(SUPERPIXEL_COUNTS))
    return refine(chance, pixels, image.shape)
