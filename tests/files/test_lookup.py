import numpy as np
import pytest

from storage.cache.lookup import _MIXER, find_keys


@pytest.mark.parametrize("width", [1, 5, 16, 40])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_it_agrees_with_a_set(width, count):
    random = np.random.default_rng(width + count)
    pool = random.integers(0, 3, (400, width), dtype=np.uint8).view(f"S{width}").ravel()
    among, wanted = pool[:count], random.permutation(pool)
    rows = find_keys(wanted, among)
    assert (rows >= 0).tolist() == [key in set(among) for key in wanted]
    assert among[rows[rows >= 0]].tolist() == wanted[rows >= 0].tolist()


def test_keys_whose_folds_collide_are_told_apart():
    first = np.arange(5, dtype=np.uint64)
    keys = np.stack([first, -(first * _MIXER)], axis=1).view("S16").ravel()
    assert find_keys(keys, keys[[3, 0, 2, 1]]).tolist() == [1, 3, 2, 0, -1]
