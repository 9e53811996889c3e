"""The training loss, and its gradient through the network."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.methods.fused.network import Trace, Weights, sigmoid

_BETA_SQUARED = 0.5  # Between the 0.3 of the usual F-measure and the 1 of the overlap.


def loss(logits: Array, truth: Array, area: Array) -> tuple[float, Array]:
    """Cross-entropy plus one minus a soft F-measure, and the slope of that in each logit.

    `truth` is each superpixel's share of foreground, and `area` its share of the image.
    """
    chance = sigmoid(logits)
    entropy = area @ (np.logaddexp(0, logits) - truth * logits)
    total = area @ (_BETA_SQUARED * truth + chance) + 1e-3
    f_measure = (1 + _BETA_SQUARED) * (area @ (chance * truth)) / total
    f_slope = ((1 + _BETA_SQUARED) * truth - f_measure) / total * chance * (1 - chance)
    slope = area * (chance - truth - f_slope)
    return float(entropy + 1 - f_measure), slope


def backward(weights: Weights, distances: Array, trace: Trace, slope: Array) -> Weights:
    """The gradient in every learned weight, given the loss's slope in each logit."""
    heads, _, count = trace.mass.shape
    width = len(trace.state)
    gradient = {
        name: np.empty_like(weights[name]) for name in ("send", "expand", "expand_bias", "reduce")
    }
    gradient["readout"] = (trace.state @ slope)[None]
    d_state = weights["readout"].T * slope
    d_log_mass = np.zeros_like(trace.mass)
    sent, d_sums = [], []

    for index, block in reversed(list(enumerate(trace.blocks))):
        normal, received = block.joined[:width], block.joined[width:].reshape(block.values.shape)
        gradient["reduce"][index] = d_state @ block.hidden.T
        d_hidden = weights["reduce"][index].T @ d_state
        d_hidden *= block.hidden > 0
        gradient["expand"][index] = d_hidden @ block.joined.T
        gradient["expand_bias"][index] = d_hidden.sum(1, keepdims=True)
        d_joined = weights["expand"][index].T @ d_hidden

        d_received = d_joined[width:].reshape(received.shape)
        d_log_mass[:, 0] -= np.einsum("hcn,hcn->hn", d_received, received)
        sent.append(block.values)
        d_sums.append(d_received / trace.mass)
        d_values = (trace.affinity @ d_sums[-1].mT.copy()).mT.reshape(-1, count)
        gradient["send"][index] = d_values @ normal.T

        d_normal = d_joined[:width] + weights["send"][index].T @ d_values
        d_normal -= normal * (np.einsum("cn,cn->n", d_normal, normal) / width)
        d_state += d_normal * block.scale

    gradient["embed"] = d_state @ trace.inputs.T
    gradient["embed_bias"] = d_state.sum(1, keepdims=True)
    d_log_mass[:, 0] += weights["embed"][:, -heads:].T @ d_state

    # The mass is treated as a message of ones, so one product gives the affinities' gradient.
    senders = np.concatenate([*sent, np.ones_like(trace.mass)], axis=1)
    receivers = np.concatenate([*d_sums, d_log_mass / trace.mass], axis=1)
    d_exponent = senders.mT @ receivers
    d_exponent *= trace.affinity
    d_rate = d_exponent.reshape(heads, -1) @ distances.reshape(len(distances), -1).T
    gradient["log_rate"] = -np.exp(weights["log_rate"]) * d_rate
    return gradient
