import pickle
from functools import reduce
from operator import add

import numpy as np
import pyarrow as pa
import pytest

from storage.datasets import OUTPUT_MARKER, Source, split
from storage.errors import BadInput
from storage.folder import Folder
from tests.files.samples import contents, fill, zipped
from tests.files.test_datasets import LAYOUTS


class Workers:
    """Makes each call on a copy, as another process would."""

    def __init__(self):
        self.calls = []

    def __call__(self, name, calls):
        self.calls += [name] * len(calls)
        return [copied(copied(call)()) for call in calls]


def copied(value):
    return pickle.loads(pickle.dumps(value))


def whole(source):
    try:
        dataset = source.scan()
    except BadInput as error:
        return str(error)
    return dataset.table.to_pylist(), dataset.findings.notes()


def in_pieces(source, scratch, most_files):
    try:
        pieces = split(source, Folder(scratch), Workers(), most_files, workers=3)
    except BadInput as error:
        return str(error)
    datasets = [copied(piece).scan() for piece in pieces]
    assert [len(each.table) for each in datasets] == [piece.count for piece in pieces]
    table = pa.concat_tables(each.table for each in datasets).sort_by("name")
    return table.to_pylist(), reduce(add, (each.findings for each in datasets)).notes()


def random_source(root, seed):
    random = np.random.default_rng(seed)

    def some(items, share):
        return [item for item in items if random.random() < share]

    image, mask, name, extras = list(LAYOUTS.values())[seed % len(LAYOUTS)]
    stems = ["1", "É [2].v1", *(f"{random.choice(['', 'n'])}{n}" for n in range(2, 14))]
    photos = [*map(image.format, some(stems, 0.9)), *some(["other/1.jpg", "b.cr2"], 0.3)]
    masks = [*map(mask.format, some(stems, random.choice([0, 0.2, 0.9, 1]))), *extras]
    masks += [file[:-3] + "gif" for file in some(masks, 0.1)]
    form = random.choice(["{}", "{}_HS", "sal-{}", "{}.jpg", "{}_gt"])
    maps = [f"{name.format(form.format(stem))[:-4]}.png" for stem in some([*stems, "x"], 0.8)]
    maps = {"m": fill(root / "maps", masks=maps)} if random.random() < 0.5 else {}
    home, kind = root / "Set", random.choice(["folder", "zip", "manifest", "masks", "apart"])
    if kind == "zip":
        Folder(root).write("Set.zip", zipped(contents(photos, masks)))
        return Source(f"{home}.zip", None, maps)
    fill(home, [*photos, "old/1.jpg", f"old/{OUTPUT_MARKER}"], masks)
    if kind == "manifest":
        rows = [(image.format(a), mask.format(b)) for a in stems for b in [a, *some(stems, 0.03)]]
        rows += [*some(rows, 0.2), ("", mask.format(1))]
        Folder(home).write("all.csv", "\n".join(["image,mask", *map(",".join, rows)]).encode())
        return Source(f"{home}/all.csv", None, maps)
    for link in some(["linked.jpg"], 0.4):
        (home / photos[0]).with_name(link).symlink_to(home / photos[0])
    for link in some(["latest"], 0.3) if "/" in photos[0] else ():
        (home / link).symlink_to((home / photos[0]).parent)
    for archive in some(["some.zip"], 0.3):
        Folder(home).write(archive, zipped(contents([*some(photos, 0.5), image.format("z")])))
    if kind == "apart":
        return Source(str(home), str((home / mask).parent), maps)
    return Source(None, str(home), maps) if kind == "masks" else Source(str(home), None, maps)


@pytest.mark.parametrize("seed", range(28))
def test_the_pieces_together_give_what_one_scan_gives(tmp_path, seed):
    source = random_source(tmp_path, seed)
    assert in_pieces(source, tmp_path / "scratch", 16) == whole(source)


@pytest.mark.parametrize("images", ["nowhere", "empty", "only", "empty.csv", "absent.csv"])
def test_errors_are_those_of_one_scan(tmp_path, images):
    fill(tmp_path, ["empty/a.cr2"], [f"only/gt/{n}.png" for n in range(5)])
    (tmp_path / "empty.csv").write_text("image\n")
    (tmp_path / "absent.csv").write_text("image\n" + "\n".join(f"{n}.jpg" for n in range(5)))
    error = whole(source := Source(f"{tmp_path}/{images}"))
    assert isinstance(error, str)
    assert in_pieces(source, tmp_path / "scratch", 2) == error


def test_a_regular_data_set_is_listed_once_and_each_piece_is_scanned_once(location, tmp_path):
    numbers = range(40)
    fill(f"{location}/a", [f"images/{n}.jpg" for n in numbers], [f"gt/{n}.png" for n in numbers])
    pieces = split(Source(f"{location}/a"), Folder(f"{location}/b"), workers := Workers(), 20)
    assert workers.calls == ["list", *["scan"] * 4]
    assert sum(piece.count for piece in pieces) == 40
    assert max(piece.count for piece in pieces) < 20


def test_one_process_scans_a_large_source_piece_by_piece(tmp_path, monkeypatch):
    photos = [f"images/{n}.jpg" for n in range(9)]
    source = Source(fill(tmp_path, [*photos, "a.cr2"], [f"gt/{n}.png" for n in range(3, 12)]))
    expected = whole(source)
    monkeypatch.setattr("storage.datasets.sources._MOST_AT_ONCE", 5)
    assert whole(source) == expected


def test_a_manifests_bucket_is_listed_once_for_all_pieces(s3, s3_proxy, tmp_path):
    rows = [(f"images/{n}.jpg", f"gt/{n}.png") for n in range(12)]
    fill(s3, *zip(*rows[1:], strict=True))
    (tmp_path / "all.txt").write_text("\n".join(f"{s3}/{a} {s3}/{b}" for a, b in rows))
    expected = whole(source := Source(f"{tmp_path}/all.txt"))
    s3_proxy.requests.clear()
    assert in_pieces(source, tmp_path / "scratch", 10) == expected
    assert sum("list-type=2" in path for _, path in s3_proxy.requests) == 1
    asked = {path.rpartition("/")[2] for method, path in s3_proxy.requests if method == "HEAD"}
    assert asked == {"0.jpg", "0.png"}
