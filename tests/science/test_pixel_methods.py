"""The pixel-wise and spectral methods and their priors, against plain versions in float64."""

import numpy as np
import pytest
from scipy import ndimage
from skimage import color, data, transform

from saliency_tasks import detect
from saliency_tasks.features.priors import colour_prior, location_prior

PHOTO = data.astronaut()[::8, 64:-64:8].copy()


def assert_same_map(saliency, expected, *, within):
    """`within` is in grey levels. Rounding Lab to 8 bits accounts for a few."""
    stretched = (expected - expected.min()) / np.ptp(expected)
    np.testing.assert_allclose(saliency * 255, stretched * 255, atol=within)


def test_centre_ignores_the_pixels():
    y, x = np.meshgrid(np.arange(64) - 31.5, np.arange(48) - 23.5, indexing="ij")
    expected = np.exp(-((y * 256 / 64) ** 2 + (x * 256 / 48) ** 2) / 114**2)
    np.testing.assert_allclose(location_prior(PHOTO.shape), expected, rtol=1e-6)
    assert_same_map(detect(PHOTO, "centre"), expected, within=0.51)


def test_colour_prior_rises_from_the_coldest_colour():
    lab = np.array([[[9, 100, 50], [9, 110, 50], [9, 100, 100], [9, 140, 150]]], np.uint8)
    np.testing.assert_allclose(colour_prior(lab)[0], 1 - np.exp([0, -1, -4, -32]), atol=1e-6)


@pytest.mark.parametrize("method", ["sdsp", "sddlc"])
def test_colour_prior_does_not_blank_a_grey_image(method):
    image = np.full((60, 80), 40, np.uint8)
    image[20:40, 30:50] = 200
    assert detect(image, method)[30, 40] > 0.8


def test_ft():
    lab = color.rgb2lab(PHOTO)
    binomial = np.outer([1, 4, 6, 4, 1], [1, 4, 6, 4, 1])[..., None] / 256
    blurred = ndimage.convolve(lab, binomial, mode="mirror")
    expected = ((blurred - lab.mean(axis=(0, 1))) ** 2).sum(axis=-1)
    assert_same_map(detect(PHOTO, "ft"), expected, within=8)


def test_lc():
    grey = PHOTO[..., 1]
    expected = abs(grey[..., None].astype(int) - grey.ravel()).sum(axis=-1)
    assert_same_map(detect(grey, "lc"), expected, within=0.51)


def test_ac():
    lab = color.rgb2lab(PHOTO)
    expected = np.zeros(lab.shape[:2])
    for y, x in np.ndindex(expected.shape):
        for reach in (24, 12, 6):
            surround = lab[max(y - reach, 0) : y + reach + 1, max(x - reach, 0) : x + reach + 1]
            expected[y, x] += ((lab[y, x] - surround.mean(axis=(0, 1))) ** 2).sum()
    assert_same_map(detect(PHOTO, "ac"), expected, within=8)


def test_sr():
    grey = PHOTO[..., 1]
    spectrum = np.fft.fft2(grey)
    log_amplitude = np.log(abs(spectrum))
    residual = log_amplitude - ndimage.uniform_filter(log_amplitude, 3, mode="wrap")
    energy = abs(np.fft.ifft2(np.exp(residual + 1j * np.angle(spectrum)))) ** 2
    expected = ndimage.gaussian_filter(energy, 2.5, radius=5, mode="mirror")
    assert_same_map(detect(grey, "sr"), expected, within=1)


def test_sdsp():
    image = transform.resize(data.astronaut(), (256, 256), preserve_range=True).astype(np.uint8)
    lab = color.rgb2lab(image)
    radius = np.hypot(*np.meshgrid(np.fft.fftfreq(256), np.fft.fftfreq(256)))
    radius[0, 0] = 1
    gains = np.exp(-(np.log(radius / 0.002) ** 2) / (2 * 6.2**2)) * (radius <= 0.5)
    bands = np.fft.ifft2(np.fft.fft2(lab, axes=(0, 1)) * gains[..., None], axes=(0, 1)).real
    ab = (lab[..., 1:] - lab[..., 1:].min(axis=(0, 1))) / np.ptp(lab[..., 1:], axis=(0, 1))
    warmth = 1 - np.exp(-(ab**2).sum(axis=-1) / 0.25**2)
    expected = np.linalg.norm(bands, axis=-1) * warmth * location_prior((256, 256))
    assert_same_map(detect(image, "sdsp"), expected, within=8)


@pytest.mark.parametrize("method", ["ft", "lc", "sr", "ac", "sdsp", "gbvs", "ca", "sddlc"])
@pytest.mark.parametrize("shape", [(45, 60), (267, 400)])
@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 255, 255), (200, 31, 77)])
def test_rounding_errors_are_not_stretched_into_a_map(method, shape, colour):
    assert not detect(np.full((*shape, 3), colour, np.uint8), method).any()
