import numpy as np
import pytest

from storage.cache import find_keys


@pytest.mark.parametrize("width", [1, 5, 16, 40])
@pytest.mark.parametrize("count", [0, 1, 300])
def test_it_agrees_with_a_set(width, count):
    random = np.random.default_rng(width + count)
    pool = random.integers(0, 3, (400, width), dtype=np.uint8).view(f"S{width}").ravel()
    among, wanted = pool[:count], random.permutation(pool)
    rows = find_keys(wanted, among)
    assert (rows >= 0).tolist() == [key in set(among) for key in wanted]
    assert among[rows[rows >= 0]].tolist() == wanted[rows >= 0].tolist()


def test_it_finds_the_first_of_equal_numbers_in_a_strided_column():
    among = np.array([[2**64 - 1, 0], [7, 0], [2**64 - 2, 0], [7, 0]], np.uint64)[:, 0]
    wanted = np.array([7, 0, 2**64 - 2, 2**64 - 1], np.uint64)
    assert find_keys(wanted, among).tolist() == [1, -1, 2, 0]
    assert find_keys(wanted[:0], among).tolist() == []
