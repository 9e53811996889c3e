import os
import pickle
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from storage.datasets import OUTPUT_MARKER, Source, TooManyFiles
from storage.errors import BadInput
from storage.folder import Folder, read_file
from tests.files.samples import (
    MASK_FILE,
    PHOTO,
    PHOTO_FILE,
    contents,
    fill,
    maps_for,
    saved,
    scanned,
    zipped,
)


def pairs(dataset, root):
    """Each name's mask, relative to `root`."""
    rows = dataset.table.to_pylist()
    assert [row["image_problem"] for row in rows] == [None] * len(rows)
    assert [row["name"] for row in rows] == sorted({row["name"] for row in rows})
    return {row["name"]: row["mask"] and row["mask"].removeprefix(f"{root}/") for row in rows}


def names(dataset):
    return dataset.table["name"].to_pylist()


# The image, its mask, the image's name and other pictures in the download.
LAYOUTS = {
    "ECSSD": ("images/{}.jpg", "ground_truth_mask/{}.png", "{}.jpg", ["preview.png"]),
    "MSRA10K": ("MSRA10K_Imgs_GT/Imgs/{}.jpg", "MSRA10K_Imgs_GT/Imgs/{}.png", "{}.jpg", []),
    "MSRA-B": ("{}.jpg", "{}.png", "{}.jpg", []),
    "DUTS-TE": ("DUTS-TE-Image/{}.jpg", "DUTS-TE-Mask/{}.png", "{}.jpg", ["DUTS-TE-Mask/1.jpg"]),
    "DUT-OMRON": ("DUT-OMRON-image/{}.jpg", "pixelwiseGT-new-PNG/{}.png", "{}.jpg", []),
    "HKU-IS": ("imgs/{}.png", "gt/{}.png", "{}.png", ["maps/MDF/1.png"]),
    "PASCAL-S": (
        "datasets/imgs/pascal/{}.jpg",
        "datasets/masks/pascal/{}.png",
        "pascal/{}.jpg",
        ["algmaps/pascal/sf/1.png"],
    ),
    "COD10K": (
        "Image/{}.jpg",
        "GT_Object/{}.png",
        "{}.jpg",
        ["GT_Edge/1.png", "GT_Edge/10.png", "GT_Instance/1.png"],
    ),
    "only instances": ("Image/{}.jpg", "GT_Instance/{}.png", "{}.jpg", []),
    "NJU2K": ("RGB/{}.jpg", "GT/{}.png", "{}.jpg", ["depth/1.bmp", "depth/10.bmp"]),
    "stereo": ("LR/{}.jpg", "GT/{}.png", "LR/{}.jpg", ["depth/1.png", "Depth_maps/10.png"]),
    "depth beside": ("{}.jpg", "{}_GT.png", "{}.jpg", ["1_depth.png", "10_Depth.png"]),
    "suffix": ("{}.png", "{}_mask.png", "{}.png", ["orphan_mask.png"]),
    "prefix": ("a/{}.JPG", "a/GT_{}.bmp", "a/{}.JPG", []),
    "folder and suffix": ("Images/{}.jpg", "GT/{}_gt.PNG", "{}.jpg", []),
    "masks below": ("{}.jpg", "masks/{}.jpg", "{}.jpg", []),
    "nested": ("images/a b/{}.jpg", "masks/a b/{}.png", "a b/{}.jpg", []),
    "flat masks": ("cats/{}.jpg", "annotations/{}.png", "cats/{}.jpg", []),
    "common suffix": ("images/{}.jpg", "masks/{}_1stHO.png", "{}.jpg", []),
}


@pytest.mark.parametrize("packed", [False, True], ids=["folder", "zip"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_as_downloaded(tmp_path, layout, packed):
    image, mask, name, extras = LAYOUTS[layout]
    stems = ["1", "10", "é [2].v1"]
    files = contents(map(image.format, stems), [*map(mask.format, stems), *extras])
    files |= {"Thumbs.db": b"x", ".DS_Store": b"x", "._1.jpg": b"x", "__MACOSX/a/1.jpg": b"x"}
    if packed:
        Folder(tmp_path).write(f"{layout}.zip", zipped({f"{layout}/{n}": files[n] for n in files}))
        given, root = f"{tmp_path}/{layout}.zip", f"{tmp_path}/{layout}.zip!/{layout}"
    else:
        for file, data in files.items():
            Folder(tmp_path / layout).write(file, data)
        given, root = f"{tmp_path}/{layout}/", tmp_path / layout
    assert Source(given).name == layout
    assert pairs(scanned(given), root) == {name.format(stem): mask.format(stem) for stem in stems}


# The folders of each split's images and masks, and those of other pictures.
SPLITS = {
    "COD10K-v3": ("{}/Image", "{}/GT_Object", ["{}/GT_Edge", "{}/GT_Instance"]),
    "CAMO": ("Images/{}", "GT", []),
    "DIS5K": ("DIS-{}/im", "DIS-{}/gt", []),
    "HRSOD": ("HRSOD_{}", "HRSOD_{}_mask", []),
    "DUT-RGBD": ("{0}_data/{0}_images", "{0}_data/{0}_masks", ["{0}_data/{0}_depth"]),
}


@pytest.mark.parametrize("layout", SPLITS)
def test_downloads_with_several_splits(tmp_path, layout):
    def paths(folder, extension):
        splits = {"train": "123", "test": "45"}
        return [f"{folder.format(s)}/{n}.{extension}" for s in splits for n in splits[s]]

    images, masks, others = SPLITS[layout]
    others = [path for folder in others for path in paths(folder, "png")]
    root = fill(tmp_path, paths(images, "jpg"), paths(masks, "png") + others)
    table = scanned(root).table
    found = zip(table["image"].to_pylist(), table["mask"].to_pylist(), strict=True)
    expected = zip(paths(images, "jpg"), paths(masks, "png"), strict=True)
    assert dict(found) == {f"{root}/{image}": f"{root}/{mask}" for image, mask in expected}
    assert scanned(None, root).table.num_rows == 5


def test_depth_maps_are_not_photographs_even_without_masks(tmp_path):
    photos = ["Depth of field/1.jpg", "RGB/1.jpg", "great_depth.jpg", "ocean depths/9.jpg"]
    dataset = scanned(fill(tmp_path, [*photos, "depth/1.jpg"]))
    assert names(dataset) == photos
    assert dataset.findings.notes() == ["Depth maps left out (depth/1.jpg): 1."]


def test_the_table(location):
    fill(f"{location}/Set", ["images/b #1%.jpg", "images/a.jpg"], ["masks/b #1%.png"])
    dataset = scanned(f"{location}/Set")
    first, second = pickle.loads(pickle.dumps(dataset.table.take([0, 1]))).to_pylist()
    assert first["image"] == dataset.table["image"][0].as_py() == f"{location}/Set/images/a.jpg"
    assert first["mask"] is first["mask_stamp"] is first["mask_bytes"] is None
    assert dataset.table["mask"].null_count == 1
    assert (read_file(second["image"]), second["image_bytes"]) == (PHOTO_FILE, len(PHOTO_FILE))
    assert (read_file(second["mask"]), second["mask_bytes"]) == (MASK_FILE, len(MASK_FILE))
    for images, masks in [("Set/images", "Set/masks"), ("Set", "Set/masks")]:
        same = Source(f"{location}/{images}", f"{location}/{masks}")
        assert (same.name, same.scan().table.to_pylist()) == ("Set", [first, second])
    assert scanned(first["image"]).table.to_pylist() == [first]
    assert same.scan(most_files=3).table == dataset.table
    with pytest.raises(TooManyFiles):
        same.scan(most_files=2)


def test_a_folder_with_a_dot_in_its_name_is_not_a_file(location):
    assert names(scanned(fill(f"{location}/v1.0", ["a.jpg"]))) == ["a.jpg"]


def test_only_a_changed_file_gets_a_new_stamp(location):
    before = scanned(fill(location, ["a.jpg", "b.jpg"])).table["image_stamp"].to_pylist()
    Folder(location).write("b.jpg", PHOTO_FILE[::-1])
    after = scanned(location).table["image_stamp"].to_pylist()
    assert before[0] == after[0]
    assert len({*before, *after}) == 3


def test_equal_names_in_several_splits(tmp_path):
    masks = {"train_images/1.jpg": "train_masks/1.png", "val_images/1.jpg": "val_masks/1.png"}
    fill(tmp_path, [*masks, "test_images/1.jpg"], masks.values())
    assert pairs(scanned(str(tmp_path)), tmp_path) == masks | {"test_images/1.jpg": None}


def test_one_mask_is_not_given_to_two_folders(tmp_path):
    fill(tmp_path, ["i/a/1.jpg", "i/b/1.jpg", "i/b/2.jpg"], ["m/1.png", "m/2.png"])
    found = pairs(scanned(f"{tmp_path}/i", f"{tmp_path}/m"), tmp_path)
    assert found == {"a/1.jpg": None, "b/1.jpg": None, "b/2.jpg": "m/2.png"}


def test_photographs_are_never_taken_for_masks(tmp_path):
    photos = ["a.jpg", "a.png", "car.jpg", "car_gt.jpg", "face_mask.png", "Mustang GT/a.jpg"]
    photos += ["masks/venice.png", "grey.jpg", "grey.png"]
    fill(tmp_path, photos)
    Folder(tmp_path).write("grey.png", saved(PHOTO[..., 2].copy()))
    assert pairs(scanned(str(tmp_path)), tmp_path) == dict.fromkeys(photos)


def test_masks_are_never_taken_for_images(tmp_path):
    fill(tmp_path, ["1.jpg", "2.jpg", "2.png"], ["1.png", "3.png", "gt/other.png"])
    dataset = scanned(str(tmp_path))
    assert pairs(dataset, tmp_path) == {"1.jpg": "1.png", "2.jpg": None, "2.png": None}
    assert dataset.findings.notes() == ["Masks that belong to no image: 2."]


def test_masks_given_as_the_images_own_folder(tmp_path):
    root = fill(tmp_path, ["1.jpg"], ["1.png"])
    assert pairs(scanned(root, root), root) == {"1.jpg": "1.png"}


def test_masks_given_as_a_folder_above_the_images(tmp_path):
    root = fill(tmp_path, ["imgs/1.png"], ["gt/1.png"])
    assert pairs(scanned(f"{root}/imgs", root), root) == {"1.png": "gt/1.png"}


def test_one_image_and_one_mask(tmp_path):
    root = fill(tmp_path, ["photo.jpg"], ["truth.png"])
    assert pairs(scanned(f"{root}/photo.jpg", f"{root}/truth.png"), root) == {
        "photo.jpg": "truth.png"
    }


def test_two_candidate_masks_cost_one_row(tmp_path):
    masks = ["gt/1.png", "gt/1.bmp", "gt/2.png", "gt/2_mask.png", "gt/3.png"]
    fill(tmp_path, ["images/1.jpg", "images/2.jpg", "images/3.jpg"], masks)
    table = scanned(str(tmp_path)).table
    assert table["image_problem"].to_pylist() == [
        "Two masks fit, gt/1.bmp and gt/1.png: give a folder that holds only the one to use",
        "Two masks fit, gt/2.png and gt/2_mask.png: give a folder that holds only the one to use",
        None,
    ]
    assert table["mask"].to_pylist() == [None, None, f"{tmp_path}/gt/3.png"]


def test_a_zip_of_masks_counts_until_it_is_unpacked(location):
    fill(location, ["images/1.jpg"])
    Folder(location).write("binarymasks.zip", zipped({"binarymasks/1.bmp": MASK_FILE}))
    for masks in (None, f"{location}/binarymasks.zip"):
        found = pairs(scanned(location, masks), location)
        assert found == {"1.jpg": "binarymasks.zip!/binarymasks/1.bmp"}
    fill(location, masks=["binarymasks/1.bmp"])
    assert pairs(scanned(location), location) == {"1.jpg": "binarymasks/1.bmp"}


def test_a_zip_is_left_out_only_if_its_files_are_unpacked(tmp_path):
    fill(tmp_path, ["flat.jpg", "day/1.jpg"])
    Folder(tmp_path).write("a.zip", zipped(contents(["flat.jpg"])))
    Folder(tmp_path).write("b.zip", zipped(contents(["day/2.jpg"])))
    assert names(scanned(str(tmp_path))) == ["b/day/2.jpg", "day/1.jpg", "flat.jpg"]


def test_names_from_archives_stay_inside(tmp_path):
    members = {"../../a.jpg": b"1", "/a.jpg": b"2", "a.jpg": b"3", "x/../b.jpg": b"4"}
    Folder(tmp_path).write("set.zip", zipped(members))
    rows = scanned(f"{tmp_path}/set.zip").table.to_pylist()
    *alike, other = {row["name"]: row for row in rows}
    assert [bool(re.fullmatch(r"a~\w{12}\.jpg", name)) for name in alike] == [True] * 3
    assert other == "x/b.jpg"
    assert sorted(read_file(row["image"]) for row in rows) == list(members.values())


def test_unusable_files_are_reported(tmp_path):
    fill(tmp_path, ["a.jpg", "b.cr2", "broken.zip", os.fsdecode(b"caf\xe9.jpg")])
    dataset = scanned(str(tmp_path))
    good, archive, misnamed = dataset.table["image_problem"].to_pylist()
    assert good is None
    assert "not a whole zip" in archive
    assert "not UTF-8" in misnamed
    assert dataset.findings.notes() == ["Files left out for their extension (.cr2): 1."]


def test_outputs_are_not_input(location):
    fill(location, ["a.jpg", "out/maps/a.png", "old/maps/a.png", "outside/b.jpg"])
    Folder(location).write(f"old/{OUTPUT_MARKER}", b"")
    assert names(scanned(location, exclude=[f"{location}/out/"])) == ["a.jpg", "outside/b.jpg"]
    assert scanned(None, f"{location}/old").table["name"].to_pylist() == ["maps/a.png"]


def test_an_output_is_excluded_by_any_of_its_paths(tmp_path):
    fill(tmp_path / "real", ["a.jpg", "out/a.png"])
    (tmp_path / "link").symlink_to(tmp_path / "real")
    assert names(scanned(f"{tmp_path}/link", exclude=[f"{tmp_path}/real/out"])) == ["a.jpg"]


@pytest.mark.parametrize(
    ("images", "masks", "message"),
    [
        ("nowhere", None, "nowhere does not exist"),
        ("nowhere.csv", None, "nowhere.csv does not exist"),
        ("empty", None, "No pictures in .*empty"),
        ("only", None, "holds only masks"),
        ("images", "nowhere", "nowhere does not exist"),
        ("images", "only/gt", "No mask in .* matches an image.*1.jpg.*2.png"),
        ("images", "images", "No mask in .* matches an image"),
    ],
)
def test_errors_say_what_to_do(tmp_path, images, masks, message):
    fill(tmp_path, ["images/1.jpg"], ["only/gt/2.png"])
    (tmp_path / "empty").mkdir()
    with pytest.raises(BadInput, match=message):
        scanned(f"{tmp_path}/{images}", masks and f"{tmp_path}/{masks}")


def test_a_bucket_is_listed_once_and_nothing_is_read(s3, s3_proxy, monkeypatch, s3_endpoint):
    files = [f"{kind}/{n}.png" for kind in ("images", "masks") for n in range(501)]
    with monkeypatch.context() as direct, ThreadPoolExecutor(4) as pool:
        direct.setenv("AWS_ENDPOINT_URL", s3_endpoint)
        list(pool.map(lambda name: Folder(s3).write(name, b""), files))
    for arguments in [(s3,), (s3, f"{s3}/masks"), (f"{s3}/images", f"{s3}/masks")]:
        s3_proxy.requests.clear()
        assert scanned(*arguments).table["mask"].null_count == 0
        assert ["list-type=2" in path for _, path in s3_proxy.requests] == [True, True]


def test_scanning_imports_no_heavy_library(tmp_path):
    fill(tmp_path, ["images/1.jpg"], ["masks/1.png"])
    program = f"""
import sys
from storage.datasets import Source
Source({str(tmp_path)!r}).scan()
print({{"pandas", "obstore", "PIL", "cv2"}} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("wanted", "files", "expected"),
    [
        (["1.png", "2.png", "11.png"], ["11_HS.png", "1_HS.png"], ["1_HS.png", None, "11_HS.png"]),
        (["1.png", "2.png"], ["run2-1.npy", "run2-2.npy"], ["run2-1.npy", "run2-2.npy"]),
        (["1.png", "2.png"], ["sal1.png", "sal2.png"], ["sal1.png", "sal2.png"]),
        (["a.png", "b.png"], ["a_2.png", "b.png"], [None, "b.png"]),
        (["a.jpg", "a.png"], ["a.png.png", "a.jpg.png"], ["a.jpg.png", "a.png.png"]),
        (["a.png"], ["a.jpg.png"], ["a.jpg.png"]),
        (["a_gt.png", "b_gt.png"], ["a_HS.png", "b_HS.png"], ["a_HS.png", "b_HS.png"]),
        (["x/a.jpg", "y/a.jpg"], ["y/a.png", "z/a.png"], [None, "y/a.png"]),
        (["Caf\u00e9.jpg"], ["cafe\u0301.png"], ["cafe\u0301.png"]),
        (["a.jpg", "A.jpg"], ["A.png", "a.png"], ["a.png", "A.png"]),
    ],
)
def test_ready_maps(tmp_path, wanted, files, expected):
    rows = maps_for(wanted, root := fill(tmp_path / "m", masks=files))
    assert [(row["maps:m"], row["maps:m_bytes"], row["maps:m_problem"]) for row in rows] == [
        (f"{root}/{file}", len(MASK_FILE), None)
        if file
        else (None, None, "m has no map of this name")
        for file in expected
    ]


def test_a_folder_without_any_of_the_maps_is_refused(tmp_path):
    with pytest.raises(BadInput, match=r"no map in .*/m is named like 1\.png: check the folder"):
        maps_for(["1.png"], fill(tmp_path / "m", masks=["11.png", "21.png"]))


def test_two_methods_in_one_folder_are_a_problem(tmp_path):
    [row] = maps_for(["1.png"], fill(tmp_path / "m", masks=["1_HS.png", "1_RC.png"]))
    assert row["maps:m"] is None
    assert (
        row["maps:m_problem"]
        == "Two files fit, 1_HS.png and 1_RC.png: give a folder that holds only the one to use"
    )


@pytest.mark.parametrize("seed", range(8))
def test_random_trees_match_as_they_were_made(tmp_path, seed):
    random = np.random.default_rng(seed)
    stems = {f"{random.choice(['', 'a/', 'a/b/'])}{random.integers(30)}" for _ in range(40)}
    suffix = ["", "_mask", "-v2", ".jpg"][seed % 4]
    maps = {stem: f"{stem}{suffix}.png" for stem in sorted(stems) if random.random() < 0.7}
    rows = maps_for([f"{stem}.jpg" for stem in stems], fill(tmp_path / "m", masks=maps.values()))
    assert [row["maps:m"] for row in rows] == [
        maps.get(s) and f"{tmp_path}/m/{maps[s]}" for s in stems
    ]


def test_masks_alone_are_the_rows(tmp_path):
    files = ["b/1_gt.png", "a.npy"]
    fill(tmp_path / "gt", masks=files)
    Folder(tmp_path).write("gt.zip", zipped(contents(masks=[f"gt/{file}" for file in files])))
    maps = fill(tmp_path / "maps", masks=["a.png", "c.png", "d.png"])
    for place in (f"{tmp_path}/gt", f"{tmp_path}/gt.zip"):
        dataset = scanned(None, place, {"same": place, "m": maps})
        assert names(dataset) == sorted(files)
        assert [read_file(url) for url in dataset.table["mask"].to_pylist()] == [MASK_FILE] * 2
        assert dataset.table["maps:same_stamp"] == dataset.table["mask_stamp"]
        assert dataset.findings.notes() == ["m: maps without a mask, such as 'c.png': 2."]
