from typing import get_args

import cv2
import numpy as np
import pytest
from skimage import color

from saliency_tasks.colour import Space, to_lab, to_planes

LEVELS = np.r_[0:12, 12:255:5, 254, 255].astype(np.uint8)
COLOURS = np.stack(np.meshgrid(LEVELS, LEVELS, LEVELS), axis=-1).reshape(len(LEVELS), -1, 3)


def hsl(image):
    return cv2.cvtColor(np.float32(image / 255), cv2.COLOR_RGB2HLS)[..., [0, 2, 1]] * (
        255 / 360,
        255,
        255,
    )


def opponent(image):
    r, g, b = np.moveaxis(image.astype(float), -1, 0)
    return np.dstack([(r - g + 255) / 2, (r + g - 2 * b + 510) / 4, (r + g + b) / 3])


# Each space's reference, and how far 8-bit rounding may take a channel from it.
REFERENCES = {
    "rgb": (lambda image: image, 0),
    "cmy": (lambda image: 255 - image, 0),
    "hsl": (hsl, 0.51),
    "lab": (lambda image: color.rgb2lab(image) * (2.55, 1, 1) + (0, 128, 128), 0.6),
    "luv": (
        lambda image: (color.rgb2luv(image) + np.array([0, 134, 140])) * 255 / (100, 354, 262),
        0.6,
    ),
    "hsv": (lambda image: color.rgb2hsv(image) * (256, 255, 255), 1.1),
    "ycbcr": (
        lambda image: (
            (color.rgb2ycbcr(image) - (16, 128, 128)) * 255 / (219, 224, 224) + (0, 128, 128)
        ),
        1.1,
    ),
    "opponent": (opponent, 1),
}


@pytest.mark.parametrize("space", get_args(Space))
def test_planes_equal_an_independent_conversion(space):
    convert, tolerance = REFERENCES[space]
    planes = to_planes(COLOURS, space)
    error = np.abs(np.moveaxis(planes, 0, -1) - convert(COLOURS).astype(float))
    if space == "hsv":
        error[..., 0] = np.minimum(error[..., 0], 256 - error[..., 0])
    assert planes.dtype == np.uint8
    assert error.max() <= tolerance


@pytest.mark.parametrize("space", get_args(Space))
@pytest.mark.parametrize("shape", [(1, 1), (1, 3), (3, 1), (4, 1), (3, 3)])
def test_a_pixel_converts_alike_in_any_image(space, shape):
    window = np.s_[20 : 20 + shape[0], 999 : 999 + shape[1]]
    whole = to_planes(COLOURS[:25], space)
    np.testing.assert_array_equal(to_planes(COLOURS[window].copy(), space), whole[:, *window])


def test_interleaved_lab_has_the_scale_of_the_planes():
    np.testing.assert_allclose(to_lab(COLOURS), np.dstack(to_planes(COLOURS, "lab")), atol=3)


def test_an_unknown_space_names_the_known_ones():
    with pytest.raises(ValueError, match=r"'xyz'.*rgb, hsl"):
        to_planes(COLOURS, "xyz")
