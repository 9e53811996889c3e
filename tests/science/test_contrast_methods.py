"""HC, RC, HS and CHS against their papers' formulas, and on scenes whose answer is evident."""

from collections import Counter

import cv2
import numpy as np
import pytest
from pydantic import ValidationError, validate_call
from scipy.spatial.distance import cdist
from skimage import color, data

from saliency_tasks import detect
from saliency_tasks.colour.palette import find_palette, smooth_over_colours
from saliency_tasks.methods import chs, hs, rc
from saliency_tasks.stage import source

IMAGE = source("image")
PHOTO = np.ascontiguousarray(data.astronaut()[::4, ::3])
METHODS = [("hc", {}), ("rc", {}), ("rc", {"form": 2011}), ("hs", {}), ("chs", {})]


def scene(*patches, shape=(150, 200)):
    """Red patches on green, and where they are."""
    mask = np.zeros(shape, bool)
    for patch in patches:
        mask[patch] = True
    return np.where(mask[..., None], (200, 30, 30), (60, 120, 70)).astype(np.uint8), mask


def stretched(values):
    return (values - values.min()) / np.ptp(values)


def test_palette_keeps_the_frequent_bins_and_gives_the_rest_to_the_nearest():
    cells = PHOTO.reshape(-1, 3).astype(int) * 12 // 256
    ranked = sorted(Counter(map(tuple, cells)).items(), key=lambda item: (-item[1], item[0]))
    kept, covered = [], 0
    while covered < 0.95 * len(cells):
        cell, count = ranked[len(kept)]
        kept.append(cell)
        covered += count
    indices = cdist(cells, kept).argmin(axis=1).reshape(PHOTO.shape[:2])
    lab = color.rgb2lab([PHOTO[indices == index].mean(axis=0) / 255 for index in range(len(kept))])

    palette = find_palette(PHOTO)
    np.testing.assert_array_equal(palette.indices, indices)
    np.testing.assert_array_equal(palette.counts, np.bincount(indices.ravel()))
    np.testing.assert_allclose(palette.distances, cdist(lab, lab), atol=0.7)


def test_palette_of_noise_fits_its_indices():
    palette = find_palette(np.random.default_rng(0).integers(0, 256, (99, 99, 3), np.uint8))
    assert len(palette.counts) == len(np.unique(palette.indices)) == 256


def test_hc_follows_the_papers_equations():
    indices, counts, distances = find_palette(PHOTO)
    contrast, m = distances @ counts, round(len(counts) / 4)
    smoothed = []
    for row in distances:
        near = np.argsort(row)[:m]
        total = row[near].sum()
        smoothed.append(sum((total - row[i]) * contrast[i] for i in near) / ((m - 1) * total))
    expected = stretched(cv2.GaussianBlur(np.array(smoothed)[indices], (3, 3), 0))
    np.testing.assert_allclose(detect(PHOTO, "hc"), expected, atol=2 / 255)


def test_smoothing_over_colours_favours_the_weighty():
    distances = cdist([[0], [1], [3]], [[0], [1], [3]])
    smoothed = smooth_over_colours(np.array([0, 1, 0]), distances, 1, np.array([1, 5, 1]))
    assert smoothed[0] == pytest.approx(3 * 5 / (4 + 3 * 5 + 1))


def test_region_contrast_follows_the_papers_equations():
    rng = np.random.default_rng(0)
    histograms, centroids = rng.integers(1, 50, (6, 4)), rng.random((6, 2))
    distances = cdist(*[rng.random((4, 3))] * 2)
    shares = histograms / histograms.sum(axis=1, keepdims=True)
    expected = np.zeros(6)
    for one, other, i, j in np.ndindex(6, 6, 4, 4):
        nearness = np.exp(-np.sum((centroids[one] - centroids[other]) ** 2) / 0.4)
        weight = (one != other) * nearness * histograms[other].sum()
        expected[one] += weight * shares[one, i] * shares[other, j] * distances[i, j]
    np.testing.assert_allclose(rc.region_contrast(histograms, centroids, distances), expected, 1e-5)


def test_only_the_journal_form_of_rc_drops_a_region_along_the_border():
    image, _ = scene(np.s_[60:90, 80:120], np.s_[:25, 40:160])
    journal, conference = detect(image, "rc"), detect(image, "rc", form=2011)
    assert journal[75, 100] > 0.9 and journal[12, 100] == 0
    assert conference[75, 100] > 0.5 and conference[12, 100] > 0.5


def test_the_form_of_rc_may_be_typed_as_text():
    build = validate_call(rc.build, config={"arbitrary_types_allowed": True})
    assert build(IMAGE, form="2011") == rc.build(IMAGE, form=2011) != rc.build(IMAGE)
    assert build(IMAGE, form=2015) == rc.build(IMAGE)
    with pytest.raises(ValidationError, match="2011 or 2015"):
        build(IMAGE, form=2012)


def test_hs_cues_follow_their_formulas():
    layer = hs.find_hierarchy(PHOTO).layers[1]
    prior = np.random.default_rng(0).random(PHOTO.shape[:2], np.float32)
    regions = [layer.labels == label for label in range(len(layer.areas))]
    places = [(np.argwhere(region).mean(axis=0) + 0.5) / prior.shape for region in regions]
    unlike = cdist(layer.colours, layer.colours)
    likeness = np.exp(-(unlike**2) / hs.LIKE_COLOURS)

    contrast, location = hs.region_cues(layer, prior, 0.2)
    nearness = np.exp(-cdist(places, places, "sqeuclidean") / 0.2)
    np.testing.assert_allclose(contrast, nearness * unlike @ layer.areas, 1e-3)
    sums = [prior[region].sum() for region in regions]
    np.testing.assert_allclose(location, likeness @ sums / (likeness @ layer.areas), 1e-3)


@pytest.mark.parametrize("method", ["hs", "chs"])
def test_inference_minimises_the_energy(method):
    layers, cues = hs.find_hierarchy(PHOTO[:80, :90].copy())
    nodes = [(depth, region) for depth, cue in enumerate(cues) for region in range(len(cue))]
    system = np.eye(len(nodes))

    def bind(one, other, strength):
        ends = [nodes.index(one), nodes.index(other)]
        system[np.ix_(ends, ends)] += strength * np.array([[1, -1], [-1, 1]])

    for depth, layer in enumerate(layers):
        for child, parent in enumerate(layer.holders if depth else []):
            bind((depth - 1, child), (depth, parent), hs.PARENT_STRENGTH)
        for one, other in layer.neighbours if method == "chs" else []:
            unlike = np.sum((layer.colours[one] - layer.colours[other]) ** 2)
            bind((depth, one), (depth, other), chs.STRENGTH * np.exp(-unlike / chs.COLOUR_VARIANCE))
    expected = stretched(np.linalg.solve(system, np.concatenate(cues))[layers[0].labels])
    np.testing.assert_allclose(detect(PHOTO[:80, :90], method), expected, atol=1.5 / 255)


def test_hs_and_chs_share_an_unstored_hierarchy_that_can_be_drawn():
    (shared,) = hs.build(IMAGE).inputs
    assert chs.build(IMAGE).inputs == (shared,) and not shared.stored
    picture = shared.view(shared(PHOTO), PHOTO)
    assert picture.dtype == np.uint8 and picture.shape == (len(PHOTO), 3 * PHOTO.shape[1])


@pytest.mark.parametrize("method", ["hs", "chs"])
def test_the_hierarchy_prefers_an_object_to_specks_of_higher_contrast(method):
    image, mask = scene(np.s_[110:190, 150:250], shape=(300, 400))
    image[60:68, 120:280] = np.where(np.arange(160)[:, None] % 40 < 8, (0, 0, 255), image[0, 0])
    specks = image[..., 2] == 255
    saliency, flat = detect(image, method), detect(image, "hc")
    assert flat[specks].mean() > flat[mask].mean()
    assert saliency[specks].mean() < 0.5 * saliency[mask].mean()


@pytest.mark.parametrize(("method", "params"), METHODS)
@pytest.mark.parametrize("patch", [np.s_[55:95, 75:125], np.s_[15:50, 15:55]])
def test_a_lone_object_stands_out_wherever_it_is(method, params, patch):
    image, mask = scene(patch)
    saliency = detect(image, method, **params)
    assert saliency[mask].mean() > 0.85 and saliency[~mask].mean() < 0.1


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("method", "params"), METHODS)
@pytest.mark.parametrize("shape", [(1, 1), (1, 300), (300, 1), (2, 2), (3, 512), (64, 48)])
def test_any_size_is_taken_and_a_plain_image_has_a_blank_map(method, params, shape):
    noise = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    noise.flags.writeable = False
    assert detect(noise, method, **params).shape == shape
    for grey in (0, 128, 255):
        assert not detect(np.full_like(noise, grey), method, **params).any()
