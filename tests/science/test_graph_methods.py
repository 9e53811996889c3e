import numpy as np
import pytest

from saliency_tasks import detect

pytestmark = [
    pytest.mark.parametrize("method", ["gmr", "rbd"]),
    pytest.mark.filterwarnings("error"),
]
GRASS, SKY, RED = (60, 130, 60), (120, 170, 230), (200, 50, 40)


def landscape():
    image = np.full((240, 320, 3), GRASS, np.uint8)
    image[:100] = SKY
    return image + np.random.default_rng(0).integers(8, size=image.shape, dtype=np.uint8)


def test_an_object_away_from_the_centre_is_found(method):
    image = landscape()
    image[130:200, 40:120] = RED
    saliency = detect(image, method)
    assert saliency[135:195, 45:115].min() > 0.7
    assert saliency[:, 160:].mean() < 0.1


def test_the_same_colour_is_background_where_it_runs_along_the_border(method):
    image = landscape()
    image[90:150, 70:140] = image[:, 270:] = RED
    saliency = detect(image, method)
    assert saliency[95:145, 75:135].mean() > 0.7
    assert saliency[:, 275:].mean() < 0.2


@pytest.mark.parametrize("shape", [(1, 1), (1, 512), (90, 120)])
def test_nothing_stands_out_in_a_flat_image(method, shape):
    assert not detect(np.full((*shape, 3), RED, np.uint8), method).any()


@pytest.mark.parametrize("shape", [(1, 2), (2, 2), (2, 512), (30, 40), (512, 3)])
def test_the_smallest_graphs_are_solved(method, shape):
    image = np.random.default_rng(0).integers(256, size=(*shape, 3), dtype=np.uint8)
    assert detect(image, method).shape == shape
