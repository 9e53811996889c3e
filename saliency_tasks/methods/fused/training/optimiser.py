"""Muon (Jordan et al. 2024) for the matrices, and Adam (Kingma and Ba 2015) for the rest."""

import numpy as np

from saliency_tasks.arrays import Array
from saliency_tasks.methods.fused.network import Weights

_MATRICES = ("embed", "send", "expand", "reduce")
_MOMENTUM = 0.9
_SQUARE_MOMENTUM = 0.99
_DECAY = 0.1
_RATE_BOOST = 4  # The affinities' rates are logarithms, and have further to go.


class Optimiser:
    """Updates `weights` in place."""

    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self.mean = {name: np.zeros_like(array) for name, array in weights.items()}
        self.square = {name: np.zeros_like(array) for name, array in weights.items()}
        self.steps = 0

    def step(self, gradient: Weights, size: float) -> None:
        self.steps += 1
        for name, slope in gradient.items():
            weight, mean, square = self.weights[name], self.mean[name], self.square[name]
            mean += (1 - _MOMENTUM) * (slope - mean)
            if name in _MATRICES:
                direction = orthogonalised(mean + (1 - _MOMENTUM) * (slope - mean))
                weight *= 1 - size * _DECAY
                weight -= size * 0.2 * max(weight.shape[-2:]) ** 0.5 * direction
            else:
                square += (1 - _SQUARE_MOMENTUM) * (slope * slope - square)
                spread = np.sqrt(square / (1 - _SQUARE_MOMENTUM**self.steps)) + 1e-8
                weight -= size * (_RATE_BOOST if name == "log_rate" else 1) * mean / spread


def orthogonalised(matrices: Array) -> Array:
    """Bring the singular values of each matrix near 1, by Newton-Schulz iteration."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return orthogonalised(matrices.mT).mT
    result = matrices / (np.linalg.norm(matrices, axis=(-2, -1), keepdims=True) + 1e-12)
    for _ in range(5):
        gram = result @ result.mT
        result = 3.4445 * result + (2.0315 * gram @ gram - 4.775 * gram) @ result
    return result
