"""What every registered method promises, whatever it computes."""

import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
from skimage import data

from saliency_tasks import detect
from saliency_tasks.arrays import WORKING_SIDE
from saliency_tasks.detection import IMAGE
from saliency_tasks.registry import METHODS, build_method, method_parameters
from saliency_tasks.stage import compute, in_order
from tests.networks import require_backbone


def noise(height, width):
    return np.random.default_rng(height).integers(0, 256, (height, width, 3), dtype=np.uint8)


def flat(level):
    return np.full((45, 60, 3), level, np.uint8)


def one_lit_pixel():
    image = flat(0)
    image[20, 30] = 1
    return image


PHOTO = data.astronaut()[::4, 48:-48:4].copy()
IMAGES = {
    "photo": PHOTO,
    "grey photo": PHOTO[..., [1, 1, 1]].copy(),
    "noise": noise(37, 53),
    "black": flat(0),
    "white": flat(255),
    "grey": flat(128),
    "one lit pixel": one_lit_pixel(),
    "1x1": noise(1, 1),
    "2x2": noise(2, 2),
    "3x5": noise(3, 5),
    "row": noise(1, WORKING_SIDE),
    "column": noise(WORKING_SIDE, 1),
    "wide": noise(4, WORKING_SIDE),
    "tall": noise(WORKING_SIDE, 9),
}

WITHOUT_PARAMETERS = [name for name in METHODS if ... not in method_parameters(name).values()]

pytestmark = [
    pytest.mark.parametrize("method", WITHOUT_PARAMETERS),
    pytest.mark.filterwarnings("error"),
]
each_image = pytest.mark.parametrize("name", IMAGES)


@pytest.fixture(autouse=True)
def has_backbone(method):
    require_backbone(method)


@cache
def results(method, name):
    """Every stage's value on one of the images."""
    known = {IMAGE: IMAGES[name].copy()}
    compute(build_method(method, IMAGE), known)
    return known


def saliency_of(method, name):
    return results(method, name)[build_method(method, IMAGE)]


def stages_of(method):
    return in_order([build_method(method, IMAGE)])[1:]


def frozen_copy(value):
    """A value as it comes back from the store or from another worker."""
    copy = pickle.loads(pickle.dumps(value))
    if isinstance(copy, np.ndarray):
        copy.flags.writeable = False
    return copy


def is_picture(value):
    return (
        isinstance(value, np.ndarray)
        and value.dtype == np.uint8
        and value.ndim >= 2
        and value.shape[2:] in ((), (3,))
    )


@each_image
def test_map_is_uint8_of_the_image_size(method, name):
    saliency = saliency_of(method, name)
    assert (saliency.dtype, saliency.shape) == (np.uint8, IMAGES[name].shape[:2])


@each_image
def test_stages_repeat_from_read_only_inputs_and_change_none(method, name):
    known = results(method, name)
    np.testing.assert_array_equal(known[IMAGE], IMAGES[name])
    for stage in stages_of(method):
        inputs = [frozen_copy(known[upstream]) for upstream in stage.inputs]
        before = pickle.dumps(inputs)
        again = stage(*inputs)
        assert pickle.dumps(inputs) == before, stage
        if isinstance(again, np.ndarray):
            np.testing.assert_array_equal(again, known[stage], strict=True, err_msg=stage.name)


def test_stored_stages_give_one_finite_array_of_a_fixed_kind(method):
    for stage in (stage for stage in stages_of(method) if stage.stored):
        values = [results(method, name)[stage] for name in IMAGES]
        assert all(isinstance(value, np.ndarray) for value in values), stage
        assert all(np.isfinite(value).all() for value in values), stage
        assert len({(value.dtype, value.ndim) for value in values}) == 1, stage


@each_image
def test_stages_can_be_seen_as_pictures(method, name):
    known = results(method, name)
    for stage in stages_of(method):
        if stage.view:
            values = (frozen_copy(known[each]) for each in (stage, *stage.inputs))
            assert is_picture(stage.view(*values)), stage
        elif stage.stored:
            assert is_picture(known[stage]), stage


def test_stages_survive_the_trip_to_a_worker(method):
    sent = pickle.loads(pickle.dumps(build_method(method, IMAGE)))
    assert sent.recipe == build_method(method, IMAGE).recipe
    np.testing.assert_array_equal(compute(sent, {IMAGE: PHOTO}), saliency_of(method, "photo"))
    for stage in stages_of(method):
        json.dumps(dict(stage.params), allow_nan=False)


def test_last_stage_is_stored_under_the_name_of_the_method(method):
    last = build_method(method, IMAGE)
    # A part that is scored alone, such as "sddlc.iif", already has a stage of its own name.
    whole = method.partition(".")[0]
    assert last.name in (method, f"{method}.map", whole)
    assert last.stored


def test_threads_do_not_disturb_each_other(method):
    names = ["photo", "noise", "grey photo", "tall"]
    with ThreadPoolExecutor(len(names)) as pool:
        maps = list(pool.map(lambda name: detect(IMAGES[name], method), names))
    for name, saliency in zip(names, maps, strict=True):
        np.testing.assert_array_equal(saliency, saliency_of(method, name) / np.float32(255))


def test_detect_spans_the_unit_range_beyond_the_working_size(method):
    image = PHOTO.repeat(5, axis=0)[:, ::-1]
    saliency = detect(image, method)
    assert (saliency.dtype, saliency.shape) == (np.float32, image.shape[:2])
    assert 0 <= saliency.min() < 0.1
    assert 0.9 < saliency.max() <= 1


def test_a_red_disc_stands_out_from_a_green_field(method):
    y, x = np.ogrid[:120, :160]
    disc = np.hypot(y - 55, x - 90) < 20
    image = np.where(disc[..., None], (235, 90, 60), (30, 80, 50)) + noise(120, 160) // 32
    saliency = detect(image.astype(np.uint8), method)
    assert saliency[disc].mean() > saliency[~disc].mean() + 0.1
