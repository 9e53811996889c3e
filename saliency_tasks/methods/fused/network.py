"""A small graph network: superpixels pass messages over learned affinities.

Each head h has the affinity exp(-sum over k of rate[h, k] * distance[k]), so one head can listen
to neighbours, another to regions of like colour, another to the whole image. All blocks share the
affinities. Arrays hold one column per superpixel.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from saliency_tasks.arrays import Array

Weights: TypeAlias = dict[str, Array]

_LOWEST_EXPONENT = np.float32(-20)  # Lower ones lead to denormal numbers, which are slow.


class Block(NamedTuple):
    """What one residual block computed."""

    scale: Array  # (N,) the inverse root mean square of its input
    values: Array  # (heads, size, N) what each superpixel sends
    joined: Array  # (width + heads * size, N) the normalised input above what it received
    hidden: Array  # (hidden, N)


class Trace(NamedTuple):
    """The logits (N,), and the steps towards them that their gradient needs."""

    logits: Array
    affinity: Array  # (heads, sender, receiver)
    mass: Array  # (heads, 1, N) the sum over senders
    inputs: Array
    blocks: list[Block]
    state: Array


def forward(weights: Weights, cues: Array, distances: Array) -> Trace:
    """Run the network on float32 cues (cues, N) and distances (kinds, N, N), 0 on the diagonal."""
    heads, count = len(weights["log_rate"]), cues.shape[1]
    exponent = -np.exp(weights["log_rate"]) @ distances.reshape(len(distances), -1)
    np.clip(exponent, _LOWEST_EXPONENT, 0, out=exponent)
    affinity = np.exp(exponent, out=exponent).reshape(heads, count, count)
    mass = np.ones((1, count), np.float32) @ affinity

    standard = (cues - weights["cue_mean"]) * weights["cue_scale"]
    inputs = np.concatenate([standard, np.log(mass[:, 0] * np.float32(count**-0.5))])
    state = weights["embed"] @ inputs + weights["embed_bias"]

    blocks = []
    for send, expand, bias, reduce in zip(
        weights["send"], weights["expand"], weights["expand_bias"], weights["reduce"], strict=True
    ):
        scale = 1 / np.sqrt(np.einsum("cn,cn->n", state, state) / len(state) + 1e-6)
        normal = state * scale
        values = (send @ normal).reshape(heads, -1, count)
        joined = np.concatenate([normal, (values @ affinity / mass).reshape(-1, count)])
        hidden = np.maximum(expand @ joined + bias, 0)
        state = state + reduce @ hidden
        blocks.append(Block(scale, values, joined, hidden))

    logits = (weights["readout"] @ state)[0]
    return Trace(logits, affinity, mass, inputs, blocks, state)


def sigmoid(logits: Array) -> Array:
    """The logistic function, in a form that cannot overflow."""
    return 0.5 + 0.5 * np.tanh(0.5 * logits)
