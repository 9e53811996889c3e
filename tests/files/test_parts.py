"""Parts, and tables that are spilled to be read by part."""

import numpy as np
import pyarrow as pa
import pytest

from storage.folder import Folder
from storage.parts import PLACE, Spill, all_parts, depth_for, parts_holding, places_of


def test_names_that_could_share_an_output_file_have_one_place():
    assert len(set(places_of(["a/b.jpg", "A/b.PNG", "a/b.jpg.png", "a/b"]))) == 1
    assert len(set(places_of(["a/b.jpg", "c/b.jpg", "a/b.001.jpg", "a/b.002.jpg"]))) == 4


def test_each_shard_has_one_place_even_in_a_folder_that_is_named_like_one():
    assert len(set(places_of(["a.tar/1.jpg", "a.tar/b/2.jpg", "a.tar+1/3.jpg"]))) == 2
    names = [f"set.parquet/{shard}.parquet/{row}.jpg" for shard in range(3) for row in range(2)]
    assert len(set(places_of(names))) == 3


@pytest.mark.parametrize(("count", "depth"), [(1, 0), (10, 0), (11, 1), (40, 1), (41, 2), (161, 3)])
def test_the_depth_is_the_least_that_bounds_a_part(count, depth):
    assert depth_for(count, 10) == depth


def test_a_part_is_the_first_digits_of_a_place():
    places = np.array([0, int("203".ljust(32, "1"), 4), 2**64 - 1], np.uint64)
    assert parts_holding(places, [3, 0, 1]) == ["", "0", "2", "3", "000", "203", "333"]


def test_every_spilled_row_is_read_from_its_own_part_alone(location):
    names = [f"secret/{number // 3}" for number in range(7000)]
    table = pa.table({"name": names, PLACE: places_of(names)})
    spill = Spill(Folder(location))
    spill = spill.having(spill.write(rows) for rows in (table[:1], table[1:5000], table[5000:]))
    for depth in (0, 2):
        parts = {part: spill.read(part) for part in all_parts(depth)}
        assert sorted(pa.concat_tables(parts.values())["name"].to_pylist()) == sorted(names)
        for part, rows in parts.items():
            assert parts_holding(rows[PLACE].to_numpy(), [depth]) == [part]
    assert not any(b"secret" in spill.folder.read(entry.name) for entry in spill.folder.list())
