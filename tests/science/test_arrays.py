"""Sizes and ranges, where OpenCV has limits of its own."""

import cv2
import numpy as np
import pytest
from skimage import data

from saliency_tasks import cut_out, detect, find_boxes, score
from saliency_tasks.arrays import shrink, to_map

STEPS = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    "values",
    [
        STEPS * 1e-45,
        STEPS * 1e300,
        777.7 + STEPS * 1.7e-4,
        STEPS << 33,
        STEPS.astype(np.uint32),
        STEPS.astype(np.float16),
        STEPS.astype(">f4"),
    ],
)
def test_values_of_any_type_and_range_are_stretched(values):
    np.testing.assert_array_equal(to_map(values), np.uint8(51 * STEPS), strict=True)


def test_booleans_are_stretched():
    np.testing.assert_array_equal(to_map(STEPS > 2), 255 * (STEPS > 2))


@pytest.mark.parametrize("shape", [(1, 70_000), (70_000, 9)])
def test_sides_beyond_16_bits_keep_their_place(shape):
    mask = np.zeros(shape, bool)
    mask.reshape(-1)[mask.size * 7 // 10 : mask.size * 8 // 10] = True
    image = np.where(mask[..., None], np.uint8([250, 30, 30]), np.uint8(90))
    saliency = detect(image, "ft")
    assert score(saliency, mask)["max_f"] > 0.99
    assert max(find_boxes(saliency).box) == pytest.approx(56_000, rel=0.01)
    assert ((cut_out(image, saliency=shrink(to_map(saliency)))[..., 3] > 127) == mask).mean() > 0.99


def test_maps_do_not_depend_on_opencvs_threads():
    image, usual = np.tile(data.astronaut(), (3, 3, 1)), cv2.getNumThreads()
    maps = []
    try:
        for threads in (1, 4):
            cv2.setNumThreads(threads)
            maps.append([detect(image, method) for method in ("fused", "ca", "rc", "sdsp")])
    finally:
        cv2.setNumThreads(usual)
    np.testing.assert_array_equal(*maps)
