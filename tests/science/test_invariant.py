import numpy as np
import pytest
from skimage import data

from saliency_tasks.features.invariant import invariant_feature

SHAPES = [(1, 1), (1, 13), (13, 1), (11, 17)]


def histograms_by_definition(channel, bins, sigma):
    y, x = (np.indices(channel.shape).reshape(2, -1).T / channel.shape).T
    weights = np.exp(-np.sqrt(2) / sigma * (abs(y[:, None] - y) + abs(x[:, None] - x)))
    counts = weights @ np.eye(bins)[channel.ravel().astype(int) * bins // 256]
    return (counts / counts.sum(axis=1, keepdims=True)).reshape(*channel.shape, bins)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("bins", "sigma"), [(32, 0.5), (7, 0.05)])
def test_feature_equals_its_definition(shape, bins, sigma):
    picture = np.random.default_rng(1).integers(0, 256, (*shape, 2), dtype=np.uint8)
    feature = invariant_feature(picture, bins=bins, sigma=sigma)
    for c in range(2):
        own = picture[..., c, None].astype(int) * bins // 256
        soft = np.exp(-((np.arange(bins) - own) ** 2) / (2 * np.maximum(0.1, 0.1 * own) ** 2))
        expected = (soft * histograms_by_definition(picture[..., c], bins, sigma)).sum(axis=-1)
        np.testing.assert_allclose(feature[..., c], expected, atol=1e-5)


def test_feature_outlasts_halving_the_light():
    photo = data.camera()[::4, ::4]
    bright, dim = invariant_feature(photo, bins=64), invariant_feature(photo // 2, bins=64)
    assert abs(bright - dim).mean() < 0.1 * bright.mean()
