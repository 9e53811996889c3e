from fractions import Fraction

import cv2
import numpy as np
import pytest
from skimage import data

from saliency_tasks import detect, find_boxes
from saliency_tasks.arrays import to_map
from saliency_tasks.boxes import Subject, box_table, confidence, parse_ratio, window

NOISE = np.random.default_rng(0).random((300, 400))


def drawn(*boxes, shape=(300, 400)):
    saliency = np.zeros(shape, np.uint8)
    for x0, y0, x1, y1 in boxes:
        saliency[y0:y1, x0:x1] = 255
    return saliency


@pytest.mark.parametrize("text", ["16:9", " 16 : 9 ", "1920x1080", "16/9", "1.6:0.9"])
def test_ratios_are_read_as_typed(text):
    assert parse_ratio(text) == Fraction(16, 9)


@pytest.mark.parametrize("text", ["", "16", "wide", "0:1", "1:0", "-1:1", "1:2:3", "nan:1", 1.5])
def test_a_bad_ratio_is_named(text):
    with pytest.raises(ValueError, match=f"{text!r} is not an aspect ratio.*16:9"):
        parse_ratio(text)


@pytest.mark.parametrize(
    "box", [(50, 60, 170, 200), (0, 0, 4, 3), (390, 0, 400, 300), (30, 30, 370, 270)]
)
@pytest.mark.parametrize(
    "form", [np.asarray, lambda m: m / 255, lambda m: m > 0, np.asfortranarray]
)
def test_the_box_of_a_clean_object_is_exact(box, form):
    assert find_boxes(form(drawn(box))) == (True, box, {})


def test_small_objects_far_apart_stand_out():
    assert find_boxes(drawn((10, 10, 20, 20), (380, 280, 390, 290))).box == (10, 10, 390, 290)


def test_the_box_holds_a_second_object_but_no_specks_or_haze():
    saliency = drawn((50, 60, 150, 160), (200, 100, 260, 180), (380, 280, 390, 290))
    assert find_boxes(np.maximum(saliency / 255, 0.3 * NOISE)).box == (50, 60, 260, 180)


@pytest.mark.parametrize(
    "saliency",
    [
        np.zeros((300, 400)),
        np.full((300, 400), 0.5),
        np.ones((300, 400)),
        NOISE,
        NOISE > 0.999,
        to_map(cv2.GaussianBlur(NOISE, (0, 0), 4)),
        np.indices((300, 400)).sum(axis=0) % 16 < 8,
        drawn((50, 60, 170, 200)) / 255 * 0.05,
        drawn((3, 3, 397, 297)),
    ],
    ids=["black", "grey", "white", "noise", "specks", "mottle", "stripes", "faint", "all over"],
)
def test_where_nothing_stands_out_the_crops_are_centred(saliency):
    crops = {"1:1": (50, 0, 350, 300), "2:1": (0, 50, 400, 250)}
    assert find_boxes(saliency, "1:1,2:1") == (False, (0, 0, 400, 300), crops)


def test_a_crop_centres_a_lone_object_as_far_as_the_image_allows():
    crops = find_boxes(drawn((200, 10, 260, 50)), ["1:1", "2:1", "4:3"]).crops
    assert crops == {"1:1": (80, 0, 380, 300), "2:1": (0, 0, 400, 200), "4:3": (0, 0, 400, 300)}


def test_a_crop_leans_towards_other_saliency_but_keeps_the_object():
    saliency = drawn((200, 0, 260, 300))
    saliency[:, :180] = 60
    assert find_boxes(saliency, ["1:2"]).crops["1:2"][::2] == pytest.approx((110, 260), abs=4)


def test_a_crop_too_small_for_the_object_takes_its_weightiest_part():
    saliency = drawn((20, 140, 380, 160), (280, 50, 380, 250))
    assert find_boxes(saliency, ["1:3"]).crops["1:3"][::2] == pytest.approx((280, 380), abs=1)


def test_the_table_is_in_pixels_of_the_image():
    table = box_table(drawn((50, 60, 170, 200)), (3000, 4000), ratios=["1:1", "16:9"])
    assert table[:, :4].tolist() == [
        [500, 600, 1700, 2000],
        [0, 0, 3000, 3000],
        [0, 175, 4000, 2425],
    ]
    assert table[:, 4:].tolist() == [[1, 1, 0.14, 1]] * 3


def figure(radius=32):
    """A head, whose top is at 38, on a body."""
    saliency = drawn((20, 38 + 2 * radius, 300, 480), shape=(480, 320))
    return cv2.circle(saliency, (160, 38 + radius), radius, 255, -1)


@pytest.mark.parametrize("ratio", ["1:1", "16:9"])
def test_a_crop_too_low_for_a_figure_starts_a_little_above_its_head(ratio):
    assert 20 <= find_boxes(figure(), ratio).crops[ratio].y0 <= 32


def test_a_close_up_gives_up_hair_for_the_chin():
    crop = find_boxes(figure(95), "16:9").crops["16:9"]
    assert crop.y0 < 38 + 95 / 2 + 2 and crop.y1 >= 38 + 2 * 95


def test_a_narrow_crop_prefers_the_head_to_a_larger_part_below():
    saliency = drawn(
        (20, 20, 100, 140), (20, 200, 380, 220), (280, 170, 380, 300), (55, 0, 65, 220)
    )
    assert find_boxes(saliency, "1:3").crops["1:3"].x0 <= 20


def test_kept_is_the_share_of_the_object_inside_each_crop():
    saliency = figure()
    for x0, y0, x1, y1, *_, kept in box_table(saliency, (1440, 960), ratios=["1:1", "1:5", "3:1"]):
        large = saliency.repeat(3, 0).repeat(3, 1) > 0
        assert kept == pytest.approx(
            large[int(y0) : int(y1), int(x0) : int(x1)].sum() / large.sum()
        )


def test_confidence_falls_as_a_map_hedges():
    sure = drawn((50, 60, 170, 200))
    hedging = np.maximum(sure, drawn((170, 60, 290, 200)) // 3)
    soft = cv2.blur(sure, (3, 3))
    assert confidence(sure) == 1 > confidence(soft) > 0.9
    assert 0.5 > confidence(hedging) > 0 == confidence(NOISE) == confidence(sure // 2)


@pytest.mark.parametrize("ground", ["wall", "brick", "grass", "gravel"])
def test_the_default_method_finds_nothing_on_a_wall_or_in_a_texture(ground):
    image = np.uint8(180 + 20 * NOISE) if ground == "wall" else getattr(data, ground)()
    assert not find_boxes(detect(image)).found


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"zoom": True}, (190, 100, 290, 200)),
        ({"zoom": True, "margin": 0.1}, (180, 90, 300, 210)),
        ({"zoom": True, "least_width": 200}, (140, 50, 340, 250)),
        ({"zoom": True, "least_width": 999}, (90, 0, 390, 300)),
        ({"pad": True}, (90, 0, 390, 300)),
    ],
)
def test_zoom_closes_in_on_the_object(options, expected):
    subject = Subject(drawn((220, 100, 260, 200)), (300, 400))
    assert window(subject, Fraction(1), **options) == expected


def test_padding_keeps_an_object_that_no_crop_holds():
    subject = Subject(drawn((10, 100, 390, 200)), (300, 400))
    assert window(subject, Fraction(1), pad=True) == (10, -40, 390, 340)


def test_a_large_map_is_boxed_at_its_own_size():
    box = (500, 600, 1700, 1400)
    assert find_boxes(drawn(box, shape=(1500, 2000))).box == pytest.approx(box, abs=4)


@pytest.mark.parametrize("seed", range(40))
def test_every_crop_is_the_largest_of_its_ratio_and_keeps_what_it_can(seed):
    rng = np.random.default_rng(seed)
    shape = tuple(rng.choice([1, 2, 7, 60, 200], 2))
    height, width = (int(side * rng.uniform(1, 9)) for side in shape)
    (y0, y1), (x0, x1) = (np.sort(rng.choice(side + 1, 2, replace=False)) for side in shape)
    saliency = np.maximum(
        drawn((x0, y0, x1, y1), shape=shape), rng.integers(0, 40, shape, np.uint8)
    )
    across, down = rng.integers(1, 30, 2)

    box, crop = box_table(saliency, (height, width), ratios=[f"{across}:{down}"])[:, :4]
    scale = min(width / across, height / down)
    expected = np.maximum(1, [across * scale, down * scale])
    np.testing.assert_allclose(crop[2:] - crop[:2], expected, atol=0.5)
    for bounds in (box, crop):
        assert 0 <= bounds[0] < bounds[2] <= width and 0 <= bounds[1] < bounds[3] <= height
    kept = np.minimum(box[2:], crop[2:]) - np.maximum(box[:2], crop[:2])
    lost = np.minimum(box[2:] - box[:2], crop[2:] - crop[:2]) - kept
    assert lost[0] == 0 and lost[1] <= 0.04 * (crop[3] - crop[1]) + 0.5  # to headroom


@pytest.mark.parametrize(
    ("saliency", "message"),
    [
        (np.eye(3)[None], r"shape \(H, W\)"),
        (np.zeros((0, 4)), r"shape \(H, W\)"),
        (np.full((4, 4), np.nan), "NaN"),
        (np.full((4, 4), 200.0), r"scale it to \[0, 1\]"),
    ],
)
def test_a_bad_map_is_explained(saliency, message):
    with pytest.raises(ValueError, match=message):
        find_boxes(saliency)


def test_every_form_of_a_map_has_the_same_boxes():
    saliency = np.pad(np.full((10, 20), 200, np.uint8), ((5, 25), (30, 10)))
    wide = (saliency * np.uint16(257)).astype(">u2")
    for form in (saliency / 255, wide, saliency[..., None], np.dstack([saliency] * 3)):
        assert find_boxes(form, "1:1") == find_boxes(saliency, "1:1")
