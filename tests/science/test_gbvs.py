import numpy as np
import pytest

from saliency_tasks import detect
from saliency_tasks.methods.gbvs import activate, concentrate

MAPS = np.random.default_rng(0).random((2, 12, 16), dtype=np.float32)


def closeness(sigma):
    cells = np.indices((12, 16)).reshape(2, -1).T
    return np.exp(-((cells[:, None] - cells) ** 2).sum(axis=-1) / (2 * (sigma * 14) ** 2))


def equilibrium(edges):
    """Of the walk from row to column, by taking very many steps."""
    return np.linalg.matrix_power(edges / edges.sum(axis=1, keepdims=True), 2**16)[0]


def test_activation_is_the_equilibrium_of_the_dissimilarity_chain():
    for feature, activation in zip(MAPS.reshape(2, -1), activate(MAPS), strict=True):
        expected = equilibrium(abs(feature[:, None] - feature) * closeness(0.15))
        np.testing.assert_allclose(activation.ravel() / activation.sum(), expected, rtol=1e-4)


def test_concentration_is_the_equilibrium_of_the_activation_chain():
    for activation, mass in zip(MAPS.reshape(2, -1), concentrate(MAPS), strict=True):
        expected = equilibrium(activation * closeness(0.06))
        np.testing.assert_allclose(mass.ravel(), expected, rtol=1e-4)


@pytest.mark.parametrize("centre", [(45, 55), (95, 135)])
def test_stripes_that_differ_only_in_direction_pop_out(centre):
    y, x = np.indices((144, 192))
    patch = (abs(y - centre[0]) < 12) & (abs(x - centre[1]) < 12)
    image = (128 + 100 * np.sin(2 * np.where(patch, y, x))).astype(np.uint8)
    assert patch.ravel()[detect(image, "gbvs").argmax()]
