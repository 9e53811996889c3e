from itertools import product
from typing import get_args

import numpy as np
import pytest
from skimage import data

from benchmarks import reference_ocltp as reference
from saliency_tasks import detect
from saliency_tasks.colour import Space, to_planes
from saliency_tasks.detection import IMAGE
from saliency_tasks.methods.ocltp import build, pair_names, texture_histograms, texture_maps
from saliency_tasks.methods.ocltp.embedding import orient
from saliency_tasks.stage import compute, in_order
from saliency_tasks.superpixels import slico

PHOTO = np.ascontiguousarray(data.chelsea()[::2, ::2])
LABELS = slico(PHOTO, count=100)
FLAT_CODE = 1 + 3 + 9 + 27 + 81


def papers_digit(centre, neighbour):
    difference, threshold = neighbour - centre, centre / 10
    if difference == 0 or abs(difference) < threshold:
        return 1
    return 2 if difference > 0 else 0


def test_every_centre_and_neighbour_value_gives_the_papers_digit():
    image = np.zeros((256, 256, 3), np.uint8)
    image[..., 0], image[..., 1] = np.indices((256, 256))[::-1]
    eastern_digits = texture_maps(image)[pair_names("rgb").index("rg")] % 3
    expected = [[papers_digit(centre, other) for centre in range(256)] for other in range(256)]
    np.testing.assert_array_equal(eastern_digits, expected)


def test_a_black_centre_is_equal_to_black_and_below_all_else():
    image = np.zeros((3, 3, 3), np.uint8)
    assert (texture_maps(image) == FLAT_CODE).all()
    image[0, 1] = 1
    assert (texture_maps(image)[:, 1, 1] == FLAT_CODE + 3).all()


@pytest.mark.parametrize("shape", [(1, 1), (1, 70), (70, 1), (2, 2), (33, 131)])
@pytest.mark.parametrize("levels", [12, 256])
def test_codes_equal_the_reference(shape, levels):
    image = np.random.default_rng(0).integers(levels, size=(*shape, 3), dtype=np.uint8)
    np.testing.assert_array_equal(texture_maps(image), reference.codes(np.moveaxis(image, -1, 0)))


@pytest.mark.parametrize(("space", "bins"), list(product(["hsl", "luv"], [2, 75, 243])))
def test_histograms_equal_the_reference(space, bins):
    expected = reference.histograms(reference.codes(to_planes(PHOTO, space)), LABELS, bins)
    histograms = texture_histograms(PHOTO, LABELS, space=space, bins=bins)
    np.testing.assert_allclose(histograms.swapaxes(0, 1), expected, atol=1e-6)


def test_the_map_equals_the_reference_on_the_same_superpixels():
    spaces = [to_planes(PHOTO, space) for space in ("rgb", "hsl", "luv", "cmy")]
    expected = reference.saliency(LABELS, spaces)
    np.testing.assert_allclose(detect(PHOTO, "ocltp"), expected, atol=0.6 / 255)


@pytest.mark.parametrize(
    ("params", "numbers"),
    [({"pairs": ("gb",)}, [5]), ({"embedding": "concatenated"}, range(9))],
)
def test_one_fastmap_without_the_centre_weight_is_the_map(params, numbers):
    points = np.hstack(texture_histograms(PHOTO, LABELS).swapaxes(0, 1)[list(numbers)])
    axis = reference.stretch(reference.first_axis(points))[LABELS]
    saliency = detect(PHOTO, "ocltp", spaces=("rgb",), centre_weight=0, **params)
    assert min(np.abs(saliency - axis).max(), np.abs(saliency - (1 - axis)).max()) < 0.6 / 255


def test_oriented_axes_correlate_with_the_central_box():
    labels = slico(np.ascontiguousarray(PHOTO[:120, :200]), count=50)
    box = np.pad(np.ones((60, 100)), ((30, 30), (50, 50)))
    axes = np.random.default_rng(0).random((30, labels.max() + 1))
    for axis in orient(axes, labels, np.bincount(labels.ravel())):
        assert np.corrcoef(axis[labels].ravel(), box.ravel())[0, 1] > 0


@pytest.mark.parametrize("space", get_args(Space))
def test_texture_alone_makes_an_object_salient(space):
    image = np.full((120, 160, 3), (120, 140, 90), np.uint8)
    image[40:80, 50:110] += np.random.default_rng(0).integers(-60, 61, (40, 60, 1)).astype(np.uint8)
    saliency = detect(image, "ocltp", spaces=(space,), centre_weight=0)
    assert saliency[45:75, 55:105].mean() > 0.7
    assert saliency[:25].mean() < 0.1


def test_a_space_is_one_stage_whatever_else_is_chosen():
    few = set(in_order([build(IMAGE, spaces=("rgb",), centre_weight=0)]))
    more = set(in_order([build(IMAGE, spaces=("lab", "rgb"))]))
    assert {stage.name for stage in more - few} == {"ocltp.lab", "ocltp"}


def test_equal_choices_share_a_recipe():
    one = build(IMAGE, spaces=("rgb", "hsl"), pairs=("rg", "hs", "bb"))
    assert one == build(IMAGE, spaces=("hsl", "rgb", "rgb"), pairs=("BB", "hs", "RG"))
    assert build(IMAGE, spaces=("rgb",), pairs=pair_names("rgb")) == build(IMAGE, spaces=("rgb",))


def test_stages_hold_compact_arrays_that_can_be_drawn():
    method, known = build(IMAGE), {IMAGE: PHOTO}
    compute(method, known)
    assert IMAGE not in method.inputs
    for stage in method.inputs:
        picture = stage.view(known[stage], *(known[upstream] for upstream in stage.inputs))
        assert (picture.dtype, picture.shape[:2]) == (np.uint8, LABELS.shape)
    for space in method.inputs[1:]:
        assert (known[space].dtype, known[space].shape) == (np.float32, (LABELS.max() + 1,))


def test_bad_arguments_are_refused():
    with pytest.raises(ValueError, match=r"'rx'.*rgb has r, g, b"):
        build(IMAGE, pairs=("rx",))
    with pytest.raises(ValueError, match="'cmy': leave it out of spaces"):
        build(IMAGE, pairs=("rg",))
    with pytest.raises(ValueError, match="do not fit"):
        texture_histograms(PHOTO[1:], LABELS)
    with pytest.raises(ValueError, match="1 to 243 bins"):
        texture_histograms(PHOTO, LABELS, bins=244)
