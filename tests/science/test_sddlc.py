import numpy as np
import pytest
from scipy import sparse
from skimage import data

from saliency_tasks import detect, relight, score
from saliency_tasks.detection import IMAGE
from saliency_tasks.methods.sddlc import build_colour
from saliency_tasks.methods.sddlc.growing import cost_from_seeds
from saliency_tasks.registry import build_method
from saliency_tasks.stage import in_order, source


def scene():
    """A two-coloured ellipse on grass, and its mask."""
    y, x = np.indices((240, 320))
    mask = np.hypot((y - 130) / 55, (x - 140) / 80) < 1
    image = data.grass()[:240, :320, None] * np.array([0.4, 0.6, 0.3]) + 30
    image[mask] = np.where(x[mask, None] < 150, (190, 60, 50), (200, 150, 60))
    return image.astype(np.uint8), mask


def stages(method, **params):
    return set(in_order([build_method(method, IMAGE, **params)]))


@pytest.mark.parametrize("gain", [0.2, 0.5, 1, 1.5, 1.8])
def test_finds_the_object_in_any_light(gain):
    image, mask = scene()
    assert score(detect(relight(image, gain), "sddlc"), mask)["adaptive_f"] > 0.95


def test_growing_fills_the_object_and_clears_the_background():
    image, mask = scene()
    grown, product = (score(detect(image, "sddlc", grow=grow), mask) for grow in (True, False))
    assert grown["mae"] < product["mae"] / 2


@pytest.mark.parametrize("part", ["sddlc.iif", "sddlc.colour"])
def test_a_part_scored_alone_reuses_the_stored_stage(part):
    shared = (stages(part) & stages("sddlc")) - {IMAGE}
    assert [(stage.name, stage.stored) for stage in shared] == [(part, True)]


@pytest.mark.parametrize(
    ("params", "changed"),
    [
        ({"bins": 16}, {"sddlc.iif", "sddlc"}),
        ({"sigma": 0.3}, {"sddlc.iif", "sddlc"}),
        ({"kappa": 0.3}, {"sddlc.iif", "sddlc"}),
        ({"colour_sigma": 1}, {"sddlc.colour", "sddlc"}),
        ({"location_sigma": 0.2}, {"sddlc"}),
    ],
)
def test_a_parameter_changes_the_map_and_only_its_own_stages(params, changed):
    image, _ = scene()
    assert {stage.name for stage in stages("sddlc", **params) - stages("sddlc")} == changed
    assert (detect(image, "sddlc", **params) != detect(image, "sddlc")).any()


@pytest.mark.parametrize("shape", [(1, 12), (12, 1), (9, 14)])
def test_path_costs_converge_to_dijkstra(shape):
    rng = np.random.default_rng(0)
    cells = np.arange(np.prod(shape)).reshape(shape)
    down, right = (rng.random(edge.shape, dtype=np.float32) for edge in (cells[1:], cells[:, 1:]))
    graph = sparse.lil_array((cells.size, cells.size))
    graph[cells[1:].ravel(), cells[:-1].ravel()] = down.ravel()
    graph[cells[:, 1:].ravel(), cells[:, :-1].ravel()] = right.ravel()
    expected = sparse.csgraph.dijkstra(graph, directed=False, indices=[3, 10], min_only=True)
    cost = cost_from_seeds(np.isin(cells, [3, 10]), down, right, rounds=8)
    np.testing.assert_allclose(cost.ravel(), expected, rtol=1e-5)


def test_the_colour_priors_picture_shows_its_order_where_the_prior_is_white():
    image = np.full((40, 60, 3), (150, 140, 110), np.uint8)
    image[10:30, 20:40], image[0, 0] = (230, 90, 40), (40, 160, 230)
    stage = build_colour(source("image")).inputs[0]
    prior = stage(image)
    picture = stage.view(prior, image)
    assert np.median(prior) > 250
    assert picture[20, 30] > picture[5, 5] + 30 > picture[0, 0] + 60
