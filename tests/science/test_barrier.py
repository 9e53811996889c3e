import numpy as np
import pytest

from saliency_tasks.features.barrier import barrier_distance


def raster_scans(channel, passes):
    """The paper's algorithm, pixel by pixel."""
    height, width = channel.shape
    high, low = channel.astype(int), channel.astype(int)
    distance = np.zeros(channel.shape)
    distance[1:-1, 1:-1] = np.inf
    inner = [(y, x) for y in range(1, height - 1) for x in range(1, width - 1)]
    for scan in range(passes):
        step = -1 if scan % 2 else 1
        for p in inner[::step]:
            for q in ((p[0] - step, p[1]), (p[0], p[1] - step)):
                top, bottom = max(high[q], channel[p]), min(low[q], channel[p])
                if top - bottom < distance[p]:
                    distance[p], high[p], low[p] = top - bottom, top, bottom
    return distance


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (2, 7), (3, 3), (50, 7), (24, 41)])
@pytest.mark.parametrize("passes", [1, 2, 3])
def test_equals_plain_raster_scans(shape, passes):
    picture = np.random.default_rng(0).integers(0, 256, (*shape, 3), dtype=np.uint8)
    expected = np.dstack([raster_scans(picture[..., c], passes) for c in range(3)])
    np.testing.assert_array_equal(barrier_distance(picture, passes=passes), expected)


def test_a_wall_encloses_until_it_has_a_gap():
    picture = np.full((9, 9), 50, np.uint8)
    picture[2:7, 2:7] = 120
    picture[3:6, 3:6] = 50
    assert barrier_distance(picture)[4, 4] == 70
    picture[6, 4] = 50
    assert barrier_distance(picture)[4, 4] == 0
