"""Stochastic gradient descent over the examples."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from saliency_tasks.arrays import Array
from saliency_tasks.methods.fused.cues import DISTANCES, relate
from saliency_tasks.methods.fused.network import Weights, forward
from saliency_tasks.methods.fused.training.examples import jitter, unpack
from saliency_tasks.methods.fused.training.gradient import backward, loss
from saliency_tasks.methods.fused.training.optimiser import Optimiser
from saliency_tasks.methods.fused.weights import Sizes, encode

EPOCHS = 60

# What each head listens to at first, as rates on the distances.
_HEADS: tuple[dict[str, float], ...] = (
    {"apart": 30},
    {"geodesic": 6, "apart": 2},
    {"lightness": 4, "chroma": 5},
    {"weakest_boundary": 6},
    {},
    {"above": 10, "across": 6},
    {"below": 10, "across": 6},
    {"filters": 3, "ocltp": 3, "chroma": 1, "apart": 1},
)
_OTHER_RATES = 0.15
_SIZES = Sizes(blocks=4, width=64, hidden=128, heads=len(_HEADS), message=8)
_LEAST_SPREAD = 0.05  # A cue may be constant in training, such as the colour of grey images.
_LEAST_EPOCH = 400  # examples
_BATCH = 16
_PLAIN_SHARE = 0.2  # of draws that are kept for the plain copy
_STEP_SIZE = 0.01
_WARM_UP_STEPS = 20
_COOLING_SHARE = 0.7
_DROPOUT = {"embed": 0.05, "reduce": 0.1}


def train(
    examples: Sequence[Sequence[Array]],
    *,
    seed: int,
    epochs: int = EPOCHS,
    log: Callable[[str], None],
) -> bytes:
    """The content of a weights file, fitted to the examples: one sequence of copies per image.

    An epoch shows one copy of each image, or several if the images are few. Equal arguments give
    equal bytes on the same machine.
    """
    if not examples:
        raise ValueError("there is nothing to train on: give at least one image with a mask")
    if epochs < 1:
        raise ValueError(f"train for at least one epoch, not {epochs}")
    random = np.random.default_rng(seed)
    repeats = min(math.ceil(_LEAST_EPOCH / len(examples)), len(examples[0]))
    shown = np.tile(np.arange(len(examples)), repeats)
    batches = math.ceil(len(shown) / _BATCH)
    # The matrices are too small for threads to pay, and their number could change the rounding.
    with threadpool_limits(1):
        weights = _initial_weights(examples, random)
        optimiser = Optimiser(weights)
        for epoch in range(epochs):
            total = 0.0
            for batch in np.array_split(random.permutation(shown), batches):
                copies = [_choose(examples[i], random) for i in batch]
                losses, gradients = zip(*(_learn(weights, c, random) for c in copies), strict=True)
                gradient = {name: np.sum([g[name] for g in gradients], 0) for name in gradients[0]}
                optimiser.step(gradient, _step_size(optimiser.steps, epochs * batches))
                total += sum(losses)
            log(f"epoch {epoch + 1} of {epochs}: loss {total / len(shown):.3f}")
    return encode(weights)


def _choose(copies: Sequence[Array], random: np.random.Generator) -> Array:
    return copies[0 if random.random() < _PLAIN_SHARE else int(random.integers(len(copies)))]


def _step_size(step: int, steps: int) -> float:
    return _STEP_SIZE * min((step + 1) / _WARM_UP_STEPS, 1, (1 - step / steps) / _COOLING_SHARE)


def _initial_weights(examples: Sequence[Sequence[Array]], random: np.random.Generator) -> Weights:
    shapes = _SIZES.shapes()
    weights = {name: np.zeros(shape) for name, shape in shapes.items()}
    for name, size in {"embed": 1, "send": 1, "expand": 1, "reduce": 0.3, "readout": 0.1}.items():
        weights[name] = random.normal(0, size / shapes[name][-1] ** 0.5, shapes[name])
    weights["log_rate"] = np.log(
        [[head.get(name, _OTHER_RATES) for name in DISTANCES] for head in _HEADS]
    )
    sample = (copy for i in random.permutation(len(examples))[:100] for copy in examples[i])
    cues = np.hstack([relate(unpack(copy)[0])[0] for copy in sample])
    weights["cue_mean"] = cues.mean(axis=1, keepdims=True)
    weights["cue_scale"] = 1 / (cues.std(axis=1, keepdims=True) + _LEAST_SPREAD)
    return {name: array.astype(np.float32) for name, array in weights.items()}


def _learn(weights: Weights, example: Array, random: np.random.Generator) -> tuple[float, Weights]:
    """The loss and gradient on one example."""
    regions, truth = unpack(example)
    jitter(regions.table, random)
    cues, distances = relate(regions)
    # Dropping a layer's input for the whole image is the same as zeroing a column of its weights.
    kept = {}
    for name, share in _DROPOUT.items():
        draws = random.random(weights[name][..., :1, :].shape)
        kept[name] = (draws >= share) / np.float32(1 - share)
    thinned = weights | {name: weights[name] * factor for name, factor in kept.items()}
    trace = forward(thinned, cues, distances)
    value, slope = loss(trace.logits, truth, regions.area)
    gradient = backward(thinned, distances, trace, slope)
    return value, gradient | {name: gradient[name] * factor for name, factor in kept.items()}
