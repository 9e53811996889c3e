import numpy as np
import pytest
from skimage.data import astronaut

from benchmarks.reference_lighting import reference_gain
from saliency_tasks import relight
from saliency_tasks.lighting import KINDS, Light, apply_light

PHOTO = astronaut()[::4, ::3]


def grey(value, shape=(120, 160)):
    return np.full((*shape, 3), value, np.uint8)


def linear(image):
    return ((image / 255 + 0.055) / 1.055) ** 2.4


@pytest.mark.parametrize("factor", [0, 0.1, 0.5, 0.9, 1.3, 2, 10])
def test_gain_equals_scikit_image_but_for_rounding(factor):
    colours = np.random.default_rng(0).integers(0, 256, (101, 103, 3), np.uint8)
    for image in (PHOTO, colours, colours // 16):
        error = np.abs(relight(image, factor).astype(int) - reference_gain(image, factor))
        assert error.max() <= 1
        assert error.mean() < 0.02


@pytest.mark.parametrize("kind", KINDS)
def test_the_neutral_level_changes_nothing_and_its_neighbour_little(kind):
    neutral = KINDS[kind].neutral
    assert apply_light(PHOTO, Light(kind, neutral)) is PHOTO
    assert not np.shares_memory(relight(PHOTO, neutral, kind), PHOTO)
    assert np.abs(relight(PHOTO, neutral * 0.9999, kind).astype(int) - PHOTO).max() <= 1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 700), (700, 1), (3, 3)])
def test_every_kind_is_repeatable_at_its_bounds_on_any_shape(kind, shape):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    image.flags.writeable = False
    for level in (KINDS[kind].low, KINDS[kind].high):
        result = relight(image, level, kind)
        assert (result.shape, result.dtype) == (image.shape, np.uint8)
        np.testing.assert_equal(relight(image.copy(), level, kind), result)


def test_exposure_scales_light_and_adds_shot_noise():
    light, darker = linear(180), linear(relight(grey(180), 0.25, "exposure"))
    assert darker.mean() == pytest.approx(light / 4, rel=0.005)
    assert darker.var() == pytest.approx(0.25 * 0.75 * light / 1000 + 0.94 * 0.002**2, rel=0.05)


def test_gamma_is_a_power():
    assert (relight(grey(51), 2, "gamma") == 10).all()


def test_temperature_tints_and_keeps_luminance():
    warm, cool = (relight(grey(128), kelvin, "temperature")[0, 0] for kelvin in (3000, 12000))
    assert warm[0] > warm[1] > warm[2]
    assert cool[0] < cool[1] < cool[2]
    assert linear(warm) @ [0.2126, 0.7152, 0.0722] == pytest.approx(linear(128), rel=0.01)


@pytest.mark.parametrize(("kind", "in_between"), [("gradient", 0.95), ("shadow", 0.1)])
def test_uneven_light_spans_its_level_in_a_pattern_of_the_images_own(kind, in_between):
    share, other = (linear(relight(grey(v), 0.3, kind)) / linear(v) for v in (200, 201))
    assert (share.min(), share.max()) == pytest.approx((0.3, 1), abs=0.01)
    assert ((share > 0.31) & (share < 0.99)).mean() == pytest.approx(in_between, abs=0.06)
    assert np.abs(share - other).max() > 0.1


def test_lights_with_one_label_are_one_light():
    assert len({Light(level=0.1 * 3), Light("gain", 0.3)}) == 1
    lights = Light(), Light(level=0.5), Light("temperature", 3000)
    assert [light.label for light in lights] == ["1", "0.5", "temperature-3000"]


@pytest.mark.parametrize(
    ("kind", "level", "message"),
    [
        ("glare", 1, "one of gain, exposure"),
        ("gain", -1, "from 0 to 10"),
        ("gain", float("nan"), "not nan"),
        ("gain", "dark", "must be a number"),
        ("temperature", 1, "kelvin"),
    ],
)
def test_a_bad_light_is_refused(kind, level, message):
    with pytest.raises(ValueError, match=message):
        Light(kind, level)
