"""Which files are a data set's images and masks, and under which names, as it changes."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from storage.decoding import encode_jpeg, encode_picture, encode_png
from storage.folder import Folder
from storage.signature import may_be_signed
from tests.files.samples import MASK, MASK_FILE, PHOTO, fill, maps_for, scanned
from tests.files.sites import manifest

OUR_MAP = encode_png(MASK, signed=True)


def pairs(root, *arguments):
    rows = scanned(str(root), *arguments).table.to_pylist()
    assert not any(row["image_problem"] for row in rows)
    return {row["name"]: row["mask"] and row["mask"].removeprefix(f"{root}/") for row in rows}


def link(root, **targets):
    for name, target in targets.items():
        (path := root / name.replace("__", "/")).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(root / target)


def test_a_rows_name_depends_on_that_row_alone(tmp_path):
    paths = ["2026-01/a.jpg", "2026-02/a.jpg", "2026-02/images/a.jpg", "images/b.jpg", "../c.jpg"]
    fill(tmp_path, ["c.jpg", *(f"set/{path}" for path in paths[:-1])])

    def names(rows):
        return scanned(manifest(tmp_path / "set", rows)).table["name"].to_pylist()

    expected = [*paths[:3], "b.jpg", "c.jpg"]
    assert [name for path in paths for name in names([path])] == expected == names(paths[::-1])


def test_a_new_month_with_masks_renames_nothing(tmp_path):
    before = pairs(fill(tmp_path, ["2026-01/images/a.jpg"], ["2026-01/masks/a.png"]))
    after = pairs(fill(tmp_path, ["2026-02/images/a.jpg"], ["2026-02/masks/a.png"]))
    assert before.items() < after.items()


def test_one_image_with_several_masks_keeps_each_rows_name(tmp_path):
    fill(tmp_path, ["a.jpg"], ["1.png", "2.png", "3.png"])
    before, after = (
        pairs(manifest(tmp_path, [f"a.jpg,{n}.png" for n in numbers], "image,mask"))
        for numbers in ("23", "123")
    )
    assert before.items() < after.items()


def test_masks_and_maps_need_not_repeat_the_folders_that_all_names_share(tmp_path):
    photos = ["bucket/2026/cats/a.jpg", "bucket/2026/dogs/a.jpg"]
    fill(tmp_path, photos, ["m/cats/a.png", "m/dogs/a.png"])
    expected = [f"{tmp_path}/m/{kind}/a.png" for kind in ("cats", "dogs")]
    assert list(pairs(manifest(tmp_path, photos), f"{tmp_path}/m").values()) == expected
    assert [row["maps:m"] for row in maps_for(photos, f"{tmp_path}/m")] == expected


@pytest.mark.parametrize("columns", [["image"], ["id", "image"]])
@pytest.mark.parametrize(("form", "row"), [("csv", 3), ("parquet", 2)])
def test_an_empty_cell_fails_its_row(tmp_path, columns, form, row):
    fill(tmp_path, ["a.jpg", "b.jpg"])
    table = pd.DataFrame({"id": [1, 2, 3], "image": ["a.jpg", None, "b.jpg"]})[columns]
    getattr(table, f"to_{form}")(tmp_path / f"set.{form}", index=False)
    found = scanned(f"{tmp_path}/set.{form}").table
    assert found["name"].to_pylist() == ["a.jpg", "b.jpg", f"row {row} of set.{form}"]
    reason = f"Row {row} of the manifest names no image: add it"
    assert found["image_problem"].to_pylist() == [None, None, reason]


@pytest.mark.parametrize("folder", ["", "masks/", "maps/"])
def test_our_own_pictures_are_neither_masks_nor_images(location, folder):
    fill(location, [f"{n}.jpg" for n in range(9)])
    for n in range(9):
        Folder(location).write(f"{folder}{n}.png", OUR_MAP)
    cutout = encode_png(np.dstack([PHOTO, MASK]), signed=True)
    Folder(location).write(f"{folder}0_cutout.png", cutout)
    Folder(location).write(f"{folder}0_overlay.jpg", encode_picture(PHOTO, "jpeg"))
    assert pairs(location) == {f"{n}.jpg": None for n in range(9)}
    assert scanned(location).findings.notes()[0].endswith("): 11.")


def test_one_of_our_maps_among_true_masks_is_left_out_unless_it_is_asked_for(tmp_path):
    fill(tmp_path, [f"images/{n}.jpg" for n in range(9)], [f"gt/{n}.png" for n in range(9)])
    Folder(tmp_path).write("gt/3.png", OUR_MAP)
    padding = next(n for n in range(999) if may_be_signed(len(MASK_FILE) + n))
    Folder(tmp_path).write("gt/4.png", MASK_FILE + bytes(padding))
    assert [name for name, mask in pairs(tmp_path).items() if not mask] == ["3.jpg"]
    assert all(pairs(tmp_path, f"{tmp_path}/gt").values())


def test_our_own_pictures_are_images_where_there_are_no_others(tmp_path):
    Folder(tmp_path).write("a.png", OUR_MAP)
    assert pairs(tmp_path) == {"a.png": None}
    assert scanned(None, str(tmp_path)).table["name"].to_pylist() == ["a.png"]


def test_a_map_that_is_signed_but_not_padded_is_no_mask(tmp_path):
    (text := PngInfo()).add_text("Software", "saliency")
    Image.fromarray(MASK).save(f"{fill(tmp_path, ['a.jpg'])}/a.png", pnginfo=text)
    assert pairs(tmp_path)["a.jpg"] is None


@pytest.mark.parametrize(("kind", "encode"), [("png", encode_png), ("jpeg", encode_jpeg)])
def test_a_signature_leaves_the_pixels_alone(kind, encode):
    files = encode(PHOTO), encode_picture(PHOTO, kind)
    plain, signed = (Image.open(io.BytesIO(file)) for file in files)
    assert signed.tobytes() == plain.tobytes()


@pytest.mark.parametrize("masks", ["masks/v2", "masks"])
def test_a_linked_folder_counts_once_under_its_real_name(tmp_path, masks):
    fill(tmp_path, ["images/v2/a.jpg"], [f"{masks}/a.png"])
    link(tmp_path, images__latest="images/v2")
    if masks == "masks/v2":
        link(tmp_path, masks__latest=masks)
    assert pairs(tmp_path) == pairs(tmp_path, f"{tmp_path}/masks") == {"v2/a.jpg": f"{masks}/a.png"}
    assert len(scanned(None, f"{tmp_path}/masks").table) == 1


def test_a_linked_file_counts_once_but_equal_files_in_an_annex_do_not(tmp_path):
    fill(tmp_path, ["v2.jpg", ".annex/blob"])
    link(tmp_path, **{"latest.jpg": "v2.jpg", "b.jpg": ".annex/blob", "c.jpg": ".annex/blob"})
    assert list(pairs(tmp_path)) == ["b.jpg", "c.jpg", "v2.jpg"]


@pytest.mark.parametrize("shared", ["images", "masks"])
def test_two_sets_may_share_their_images_or_their_masks(tmp_path, shared):
    files = {f"{time}/images/a.jpg": f"{time}/masks/a.png" for time in ("day", "night")}
    own = [file for file in [*files, *files.values()] if not file.startswith(f"night/{shared}")]
    fill(tmp_path, [f for f in own if f in files], [f for f in own if f not in files])
    link(tmp_path, **{f"night/{shared}": f"day/{shared}"})
    assert pairs(tmp_path) == files


def test_nested_links_are_each_followed_once(tmp_path):
    depth = 12
    fill(tmp_path, [f"{depth}/a.jpg"])
    for level in range(depth):
        link(tmp_path, **{f"{level}/{side}": str(level + 1) for side in ("left", "right")})
    assert len(list(Folder(tmp_path / "0").list())) == 2
    assert list(pairs(tmp_path)) == [f"{depth}/a.jpg"]
