import tracemalloc

import cv2
import numpy as np
import pytest
from matplotlib import colormaps

from saliency_tasks import find_boxes
from saliency_tasks.pictures.render import HEAT_OPACITY, binary_mask, overlay


def frozen(array):
    array.flags.writeable = False
    return array


def photo(height, width):
    return frozen(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8))


@pytest.fixture
def saliency():
    values = np.full((60, 80), 30, np.uint8)
    values[10:40, 20:50] = 220
    values[55:57, 70:72] = 255  # a speck
    return frozen(values)


def test_the_mask_is_the_object_that_the_box_holds(saliency):
    mask = binary_mask(saliency)
    assert mask.dtype == np.uint8
    np.testing.assert_array_equal(mask, 255 * (saliency == 220))
    x0, y0, x1, y1 = find_boxes(saliency).box
    assert cv2.boundingRect(mask) == (x0, y0, x1 - x0, y1 - y0)


def test_an_enlarged_mask_stays_binary_and_in_place(saliency):
    mask = binary_mask(saliency, (600, 800))
    assert np.unique(mask).tolist() == [0, 255]
    assert cv2.boundingRect(mask) == (200, 100, 300, 300)


def test_the_mask_is_empty_where_nothing_stands_out():
    noise = photo(90, 90)[..., 0]
    assert not binary_mask(noise).any()


def test_an_overlay_blends_the_heat_colours_in_rgb_order(saliency):
    image, heat = photo(60, 80), 255 * colormaps["inferno"](saliency)[..., :3]
    expected = HEAT_OPACITY * heat + (1 - HEAT_OPACITY) * image
    np.testing.assert_allclose(overlay(image, saliency), expected, atol=1)


@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (4, 1), (1, 900)])
def test_any_size_is_rendered(shape):
    image = photo(*shape)
    assert binary_mask(image[..., 0]).shape == shape
    assert overlay(image, image[..., 0]).shape == (*shape, 3)


def test_a_large_picture_needs_little_memory_beyond_its_own(saliency):
    image = photo(1500, 2000)
    tracemalloc.start()
    picture = overlay(image, saliency)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert picture.nbytes <= peak < 1.3 * picture.nbytes
