import warnings

import cv2
import numpy as np
import pytest
from PIL import Image
from skimage import data

from saliency_tasks import cut_out
from saliency_tasks.arrays import resize
from saliency_tasks.detection import IMAGE, matte_side
from saliency_tasks.methods.neural import shipped_file
from saliency_tasks.pictures import crops, matting
from saliency_tasks.pictures.cutouts import trimmed
from saliency_tasks.registry import build_method
from tests.networks import require_pytorch

YELLOW, BLUE = (240, 200, 30), (40, 70, 160)


def disc(height=240, width=320):
    """With its exact coverage of each pixel."""
    y, x = np.ogrid[:height, :width]
    inside = height / 4 - np.hypot(y - height / 2, x - 0.4 * width)
    return np.uint8(255 * (inside + 0.5).clip(0, 1) + 0.5)


def mixed(alpha, front=YELLOW, back=BLUE):
    share = alpha[..., None] / 255
    return np.uint8(share * front + (1 - share) * back + 0.5)


def coarse(alpha, factor):
    return cv2.resize(alpha, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA) > 127


def error(alpha, truth):
    return np.abs(alpha.astype(int) - truth).sum()


@pytest.mark.parametrize(
    ("shape", "factor"), [((240, 320), 6), ((1503, 2561), 5), ((700, 6200), 12)]
)
def test_the_edge_follows_the_pixels_and_not_the_maps_steps(shape, factor):
    truth = disc(*shape)
    grounds = resize(data.chelsea(), shape)
    image = cv2.blendLinear(
        np.full_like(grounds, BLUE), grounds, *(np.float32(a) for a in (truth, ~truth))
    )
    saliency = coarse(truth, factor)
    alpha = cut_out(image, saliency=saliency)[..., 3]
    assert error(alpha, truth) < 0.4 * error(resize(np.uint8(255) * saliency, shape), truth)


def test_hairs_that_the_map_lacks_are_found():
    body = disc(960, 1280)
    truth = body.copy()
    for angle in np.arange(0.1, 6.2, 0.2):
        tip = int(512 + 276 * np.cos(angle)), int(480 + 276 * np.sin(angle))
        cv2.line(truth, (512, 480), tip, 255, 3)
    body, truth = (cv2.resize(a, (320, 240), interpolation=cv2.INTER_AREA) for a in (body, truth))
    alpha = cut_out(mixed(truth), saliency=coarse(body, 4))[..., 3]
    assert alpha[(truth > 127) & (body == 0)].mean() > 127


def test_strips_leave_no_seams(monkeypatch):
    image, saliency = data.astronaut(), coarse(disc(512, 512), 4)
    alpha = cut_out(image, saliency=saliency)[..., 3]
    monkeypatch.setattr(matting, "FIRST", matting.FIRST._replace(strip_height=512, context=64))
    assert np.abs(alpha.astype(int) - cut_out(image, saliency=saliency)[..., 3]).max() < 32


def test_a_full_size_map_is_the_alpha_and_the_ground_leaves_its_colours():
    truth = cv2.GaussianBlur(disc(), (0, 0), 3)
    cv2.line(truth, (128, 120), (300, 10), 255)
    rgba = cut_out(mixed(truth), saliency=truth)
    np.testing.assert_array_equal(rgba[..., 3], truth)
    on_black = crops.flattened(rgba, (0, 0, 0)).astype(int)
    assert np.abs(on_black - mixed(truth, back=(0, 0, 0))).max() <= 6
    assert not rgba[truth == 0].any()


def test_the_ground_cannot_be_read_from_under_a_hazy_map():
    ground, hazy = resize(data.astronaut(), (240, 320)), np.maximum(disc(), 3)
    rgba = cut_out(mixed(disc(), back=ground), saliency=hazy)
    far = cv2.dilate(disc(), np.ones((9, 9))) == 0
    assert rgba[far, :3].std(axis=0).max() < 0.05 * ground[far].std()


def test_a_plain_object_is_found_whole_by_default():
    rgba = cut_out(Image.fromarray(mixed(disc())).convert("CMYK"))
    assert error(rgba[..., 3], disc()) < 0.02 * disc().sum()
    assert tuple(rgba[120, 128]) == (*YELLOW, 255)


def test_the_inputs_own_alpha_and_colour_are_kept():
    own = np.full((240, 320), 255, np.uint8)
    own[110:120, 120:130], own[125:135, 120:130] = 0, 100
    rgba = cut_out(np.dstack([mixed(disc()), own]), saliency=coarse(disc(), 4))
    assert rgba[[115, 130, 100], 125].tolist() == [[0] * 4, [*YELLOW, 100], [*YELLOW, 255]]


def test_no_object_gives_a_warning_and_nothing_of_the_picture():
    with pytest.warns(UserWarning, match="nothing stands out"):
        assert not cut_out(np.full((50, 60, 3), 128, np.uint8)).any()


def test_a_networks_enlarged_map_is_no_matte():
    methods = "neural", str(shipped_file("neural")), lambda image: image[..., 0]
    assert [matte_side(each, build_method(each, IMAGE)) for each in methods] == [0, 320, None]


@pytest.mark.parametrize("seed", range(30))
def test_any_sizes_of_image_and_map_give_a_sound_cutout(seed):
    random = np.random.default_rng(seed)
    shape, small = random.choice([1, 2, 5, 33, 130, 1100], 2), random.choice([1, 9, 40, 200], 2)
    image, saliency = random.integers(0, 256, (*shape, 3), np.uint8), np.zeros(small, bool)
    saliency[: small[0] // 2 + 1, : small[1] // 2 + 1] = True
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        rgba = cut_out(image[::-1], saliency=saliency)
    assert rgba.shape == (*shape, 4)
    assert not rgba[rgba[..., 3] == 0].any()
    opaque = rgba[..., 3] == 255
    np.testing.assert_array_equal(rgba[opaque, :3], image[::-1][opaque])


def test_trimming_leaves_an_even_margin_even_at_the_border():
    rgba = np.zeros((50, 60, 4), np.uint8)
    rgba[0:20, 30:40] = 255
    np.testing.assert_array_equal(trimmed(rgba, 0.1), np.pad(rgba[:20, 30:40], [[2], [2], [0]]))


@pytest.mark.parametrize("side", [700, 450, 330, 200, 101, 37])
def test_thumbnails_are_near_those_of_lanczos(side):
    expected = Image.fromarray(image := data.astronaut()).resize((side, side), Image.LANCZOS)
    assert cv2.PSNR(crops.resampled(image, (side, side)), np.asarray(expected)) > 29


def test_the_refiner_goes_on_from_a_checkpoint_and_takes_what_its_file_does(tmp_path):
    require_pytorch()
    import torch

    from saliency_tasks.training import composites, refiner

    torch.set_num_threads(1)
    photographs = [(data.chelsea(), np.uint8(255) * (disc(300, 451) > 127))]
    random = np.random.default_rng(1)
    assert refiner.train(photographs, 3, tmp_path / "steps.pt", seconds=0) is None
    network = refiner.train(photographs, 3, tmp_path / "steps.pt")
    assert network.head.weight.any()
    features, _ = refiner.example(photographs, [composites.make_piece(photographs, random)], random)
    (shipped,) = matting._refiner().run(None, {"features": features[None]})
    assert network(torch.tensor(features[None])).shape == shipped.shape
