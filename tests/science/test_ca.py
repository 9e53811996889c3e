import numpy as np
import pytest
from scipy.spatial.distance import cdist
from skimage import data

from saliency_tasks import detect
from saliency_tasks.methods.ca import Patches, nearest_dissimilarity


def random_patches(count, contrast):
    rng = np.random.default_rng(count)
    spectra = (rng.normal(size=(6, count)) * contrast).astype(np.float32)
    return Patches(spectra, (spectra**2).sum(axis=0), rng.random((2, count), dtype=np.float32))


@pytest.mark.parametrize("size", [2, 40, 900])
@pytest.mark.parametrize("contrast", [0.001, 0.1, 1])
def test_nearest_patches_are_those_that_sorting_finds(size, contrast):
    pool = random_patches(size, contrast)
    own = Patches(*(field[..., : size // 2] for field in pool))
    distances = cdist(own.spectra.T, pool.spectra.T) / (1 + 3 * cdist(own.places.T, pool.places.T))
    expected = np.sort(distances)[:, 1:65].mean(axis=1)
    np.testing.assert_allclose(nearest_dissimilarity(own, pool, 64), expected, rtol=0.01)


def test_low_frequencies_give_nearly_the_map_of_whole_patches():
    photo = data.astronaut()[::2, ::2]
    quick, exact = detect(photo, "ca"), detect(photo, "ca", detail=12)
    assert 0.98 < np.corrcoef(quick.ravel(), exact.ravel())[0, 1] < 1


@pytest.mark.parametrize(("detail", "factor"), [(3, 1.5), (12, 4)])
def test_the_odd_one_out_beats_repeated_shapes(detail, factor):
    image = np.full((150, 200, 3), 128, np.uint8)
    y, x = np.indices(image.shape[:2])
    image[(y % 20 < 10) & (x % 20 < 10)] = 40, 160, 40
    image[40:50, 140:150] = 200, 40, 40
    saliency = detect(image, "ca", detail=detail)
    assert saliency[40:50, 140:150].mean() > factor * saliency[80:90, 100:110].mean()
