"""Catalogues in parts and in other formats, their columns, and their ids."""

import json
import random
from urllib.parse import unquote

import pytest

from storage.datasets import Columns, Source, split
from storage.datasets.ids import name_for
from storage.errors import BadInput
from storage.folder import Folder
from tests.files.samples import fill
from tests.packing import parquet

NAMED = Columns("picture", "alpha", "sku")
ROWS = [
    {"sku": "007", "picture": "x/a.jpg", "alpha": "m.png"},
    {"sku": "#1e3", "picture": "x/b.jpg", "alpha": None},
    {"sku": "NA", "picture": "x/a.jpg", "alpha": None},
]


def as_parquet(rows):
    return parquet({title: [row[title] for row in rows] for title in rows[0]})


FORMS = {
    "a.csv": {"a.csv": b"sku,picture,alpha\n007,x/a.jpg,m.png\n#1e3,x/b.jpg\nNA,x/a.jpg,\n"},
    "a.jsonl": {"a.jsonl": "\n".join(map(json.dumps, ROWS)).encode()},
    "a.parquet": {
        "a.parquet/part.0.parquet": as_parquet(ROWS[:1]),
        "a.parquet/part.1.parquet": as_parquet(ROWS[1:]),
        "a.parquet/_SUCCESS": b"",
    },
    "a-*.parquet": {"a-0.parquet": as_parquet(ROWS[:2]), "a-1.parquet": as_parquet(ROWS[2:])},
}


def listed(location, columns):
    table = Source(location, columns=columns).scan().table
    return [(r["id"], r["name"], bool(r["mask"]), r["image_problem"]) for r in table.to_pylist()]


@pytest.mark.parametrize("name", FORMS)
def test_named_columns_and_ids_as_text(location, name):
    fill(location, ["x/a.jpg", "x/b.jpg"], ["m.png"])
    for file, content in FORMS[name].items():
        Folder(location).write(file, content)
    assert listed(f"{location}/{name}", NAMED) == [
        ("#1e3", "%231e3.jpg", False, None),
        ("007", "007.jpg", True, None),
        ("NA", "NA.jpg", False, None),
    ]
    with pytest.raises(BadInput, match=r"of images\. Its columns are 'sku', 'picture', 'alpha'"):
        listed(f"{location}/{name}", Columns())
    with pytest.raises(BadInput, match=r"no column 'SKU'\. Its columns are 'sku'"):
        listed(f"{location}/{name}", NAMED._replace(id="SKU"))


def test_a_column_headed_id_renames_nothing_unless_it_is_named(tmp_path):
    table = parquet({"ID": [7.0, None], "url": ["a.jpg", "b.jpg"]})
    Folder(fill(tmp_path, ["a.jpg", "b.jpg"])).write("a.parquet", table)
    url = f"{tmp_path}/a.parquet"
    assert listed(url, Columns()) == [("7", "a.jpg", False, None), (None, "b.jpg", False, None)]
    first, second = listed(url, Columns(id="ID"))
    assert (first[:2], second[3]) == (("7", "7.jpg"), "It has no id in ID: give it one")


def test_a_link_as_an_id_loses_its_secrets(tmp_path):
    Folder(fill(tmp_path, ["a.jpg"])).write("a.csv", b"id,image\nhttps://me:word@x/a?sig=1,a.jpg")
    assert listed(f"{tmp_path}/a.csv", Columns(id="id"))[0][0] == "https://x/a"


def test_given_masks_match_the_files_and_not_the_ids(tmp_path):
    Folder(fill(tmp_path, ["a.jpg", "b.jpg"], ["gt/a.png"])).write("a.csv", b"id,image\nb,a.jpg")
    source = Source(f"{tmp_path}/a.csv", f"{tmp_path}/gt", columns=Columns(id="id"))
    [row] = source.scan().table.to_pylist()
    assert (row["name"], row["mask"]) == ("b.jpg", f"{tmp_path}/gt/a.png")


@pytest.mark.parametrize("in_pieces", [False, True])
def test_a_repeated_id_names_its_rows(tmp_path, in_pieces):
    for part, ids in enumerate([range(20), [*range(20, 39), 4]]):
        rows = [{"sku": str(each), "image": f"{part}-{at}.jpg"} for at, each in enumerate(ids)]
        Folder(tmp_path).write(f"set/{part}.parquet", as_parquet(rows))
    source = Source(f"{tmp_path}/set", columns=Columns(id="sku"))
    with pytest.raises(BadInput, match=r"'4' is in row 5 of 0\.parquet and row 20 of 1\.parquet$"):
        if in_pieces:
            split(source, Folder(tmp_path / "spill"), lambda _, all: [c() for c in all], 5, 2)
        else:
            source.scan()


def test_any_id_makes_one_plain_name_of_its_own():
    chance, odd = random.Random(0), './\\:*?"<>|%~ \0\n-aAé語😀'
    ids = {"".join(chance.choices(odd, k=chance.choice([1, 2, 3, 8, 300]))) for _ in range(3000)}
    names = {each: name_for(each, "x.jpg") for each in {*ids, "con", "NUL.txt"}}
    assert len(set(names.values())) == len(names)
    for each, name in names.items():
        assert len(name.encode()) < 230 and name[0] not in ".-"
        assert set(name).isdisjoint('/\\:*?"<>| \0\n')
        assert len(each) == 300 or unquote(name) == f"{each}.jpg"
    assert (names["con"], names["NUL.txt"]) == ("%63on.jpg", "%4EUL.txt.jpg")


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"sku;picture_link\n1;a.jpg\n", "Its columns are 'sku', 'picture_link'"),
        ("a.csv", b"link\na.jpg\n", "Its columns are 'link'"),
        ("a.jsonl", b'{"image": "a.jpg"}\n[1]\n', "Line 2 .* is not a JSON object"),
        ("a.jsonl", b'{"image": 3}\n', "image must hold paths as text"),
    ],
)
def test_a_bad_catalogue_says_what_is_wrong(tmp_path, name, content, message):
    Folder(fill(tmp_path, ["a.jpg"])).write(name, content)
    with pytest.raises(BadInput, match=message):
        listed(f"{tmp_path}/{name}", Columns())
