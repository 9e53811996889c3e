"""What a run leaves in its output folder, and `Result`."""

import io
import shutil
import zipfile

import numpy as np
import pytest
from pandas.testing import assert_frame_equal
from PIL import Image

from flows import open_run
from flows.errors import BadSettings, RunFailed
from saliency_tasks import detect, relight, score
from saliency_tasks.lighting import Light
from saliency_tasks.metrics import METRICS
from storage.decoding import decode_map, encode_jpeg, encode_png
from storage.errors import BadInput
from storage.folder import Folder
from tests.jobs import picture, run_directly, summary_of, write_dataset


def files(folder):
    """Each visible file's name, with what changes when it is written."""
    return {e.name: e.version for e in Folder(folder).list() if "/." not in f"/{e.name}"}


@pytest.fixture
def data(tmp_path):
    return write_dataset(tmp_path / "data", 3)


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def test_a_run_equals_the_plain_functions(location):
    shapes = [(48, 64), (700, 90)]  # the second is above the working size
    for number, shape in enumerate(shapes):
        write_dataset(f"{location}/data", [number], shape=shape)
    result = run_directly(
        f"{location}/data",
        methods=["fused", "ocltp"],
        light="0.5,1",
        lighting={"gamma": 2},
        save_maps=True,
        out=f"{location}/out",
    )
    assert len(result.scores) == 12
    for row in result.scores.itertuples():
        number = int(row.image[:4])
        image, mask = picture(number, shapes[number])
        light = Light(row.light_kind, row.light)
        saliency = result.map(row.image, row.method, light)
        saved = decode_map(result.out.read(f"maps/{row.method}/{light.label}/{row.image}"))
        assert saved.shape == mask.shape
        np.testing.assert_array_equal(saved / np.float32(255), saliency, strict=True)
        scores = score(saliency, mask)
        assert [getattr(row, name) for name in METRICS] == [scores[name] for name in METRICS]
        if number == 0 or light.is_neutral:  # a run relights after it has shrunk
            expected = detect(relight(image, row.light, row.light_kind), row.method)
            np.testing.assert_array_equal(saliency, expected, strict=True)


def test_the_files_and_their_columns(data, out):
    result = run_directly(data, methods="ft", light=[1, 0.5], out=out)
    assert {name for name in files(out) if "/" not in name} == {
        *("summary.json", "job.toml", "scores.parquet"),
        *("curves.parquet", "failures.parquet", "images.parquet"),
    }
    summary = summary_of(out)
    assert (summary["images"], summary["failed"], summary["reused"]) == (3, 0, {})
    assert summary["computed"]["ft"] == 6
    first = summary["scores"][0]
    assert [first[key] for key in ("dataset", "method", "light", "n")] == ["data", "ft", 1, 3]
    assert {*METRICS, "max_f", "pooled_f", "best_f", "max_e"} <= first.keys()
    assert first["mae"] == pytest.approx(result.scores.query("light == 1").mae.mean())
    assert first["max_f"] == result.curves.query("light == 1").f.max()
    assert list(result.failures.columns[:3]) == ["path", "stage", "reason"]


def test_the_written_job_reruns_from_anywhere(data, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    methods = [{"method": "ocltp", "name": "few", "superpixels": np.int64(20)}, "mean:of=ft+sr"]
    first = run_directly("data", methods=methods, lighting={"gamma": 2}, crop="1:1", out="out")
    written = (out / "job.toml").read_text()
    monkeypatch.chdir(data)
    again = run_directly(out / "job.toml")
    assert again.details["computed"] == {}
    assert_frame_equal(again.scores, first.scores)
    assert (out / "job.toml").read_text() == written


def test_a_moved_run_opens_without_its_images(data, out, tmp_path):
    first = run_directly(data, methods=["ft", "sr"], light=[0.5, 1], out=out)
    shutil.rmtree(data)
    moved = open_run(out.rename(tmp_path / "moved"))
    assert_frame_equal(moved.scores, first.scores)
    np.testing.assert_array_equal(moved.map("0001"), detect(picture(1)[0], "ft"))
    assert not out.exists()
    for wrong in (["9"], ["0001", "rc"], ["0001", "ft", 2]):
        with pytest.raises(BadSettings, match="the run has no"):
            moved.map(*wrong)


def test_a_map_that_was_not_kept_is_computed(data, out):
    result = run_directly(data, methods="ft", keep="scores", out=out)
    np.testing.assert_array_equal(result.map("0001.png"), detect(picture(1)[0], "ft"))


def test_labelled_partly_labelled_and_unlabelled_sets(tmp_path, out):
    write_dataset(tmp_path / "whole", 2)
    write_dataset(write_dataset(tmp_path / "part", [5]), [0, 6], masks=False)
    write_dataset(tmp_path / "bare", [0], masks=False, shape=(20, 30))
    sets = [tmp_path / "whole", {"images": tmp_path / "part", "name": "half"}, tmp_path / "bare"]
    result = run_directly(sets, methods="ft", save_maps=True, out=out)
    counts = result.summary[["dataset", "n", "images"]].to_numpy().tolist()
    assert counts == [["whole", 2, 2], ["half", 1, 3]]
    assert result.details["failed"] == 0
    names = ["whole/0000", "whole/0001", "half/0000", "half/0005", "half/0006", "bare/images/0000"]
    assert files(out / "maps/ft/1").keys() == {f"{name}.png" for name in names}
    assert result.map("images/0000", dataset="bare").shape == (20, 30)
    assert result.map("0000", dataset="half").shape == (48, 64)
    with pytest.raises(BadSettings, match="several images"):
        result.map("0000")


def test_an_unlabelled_run_has_empty_tables_with_their_columns(tmp_path, out):
    result = run_directly(write_dataset(tmp_path / "bare", 2, masks=False), methods="ft", out=out)
    assert result.details["computed"]["ft"] == 2
    assert len(result.scores.mae) == len(result.summary.max_f) == len(result.curves.f) == 0


@pytest.mark.parametrize("level", [0, 255])
def test_only_empty_or_only_full_masks(data, out, level):
    for file in (data / "masks").iterdir():
        file.write_bytes(encode_png(np.full((48, 64), level, np.uint8)))
    assert run_directly(data, methods="ft", out=out).summary.n.item() == 3


def test_each_bad_file_costs_one_row(location):
    data = Folder(write_dataset(f"{location}/data", 5))
    data.write("images/0000.png", b"<html>")
    data.write("images/0001.png", data.read("images/0001.png")[:-200])
    data.write("masks/0002.png", encode_png(picture(2, (64, 48))[1]))
    job = {"methods": ["ft", "sr"], "light": "0.5,1", "save_maps": True, "out": f"{location}/out"}
    result = run_directly(data.url, **job)
    assert list(result.failures.path) == [f"{data.url}/images/000{n}.png" for n in range(3)]
    for reason, word in zip(result.failures.reason, ["not a", "truncated", "48x64"], strict=True):
        assert word in reason
    assert list(result.summary.n) == [2] * 4
    assert files(result.out.url + "/maps/ft/1").keys() == {"0002.png", "0003.png", "0004.png"}
    with pytest.raises(RunFailed, match="truncated"):
        result.map("0001")
    write_dataset(data.url, [0, 1, 2])
    repaired = run_directly(data.url, **job)
    assert (repaired.details["failed"], repaired.details["computed"]["ft"]) == (0, 4)


def test_saved_maps_keep_names_apart(tmp_path, out):
    names = ["a.jpg", "a.png", "a.jpg.bmp", "x/b.jpg", "y/b.JPG", "é [1].v2.png"]
    for number, name in enumerate(names):
        Folder(tmp_path / "photos").write(name, encode_png(picture(number)[0]))
    run_directly(tmp_path / "photos", methods="ft", save_maps=True, out=out)
    saved = ["a.jpg.png", "a.png.png", "a.jpg.bmp.png", "x/b.png", "y/b.png", "é [1].v2.png"]
    assert files(out / "maps/ft/1").keys() == set(saved)
    for number, name in enumerate(saved):
        expected = np.rint(detect(picture(number)[0], "ft") * 255)
        np.testing.assert_array_equal(decode_map((out / "maps/ft/1" / name).read_bytes()), expected)


def test_a_rerun_saves_only_maps_that_changed(location):
    data = Folder(write_dataset(f"{location}/data", 5))
    maps = Folder(f"{location}/out/maps/mine/1")

    def saved(method="ft"):
        methods = {"method": method, "name": "mine"}
        result = run_directly(data.url, methods=methods, save_maps=True, out=f"{location}/out")
        return result.details["computed"].get("save", 0)

    assert (saved(), saved()) == (5, 0)
    before = {name: maps.read(name) for name in files(maps.url)}
    write_dataset(data.url, [5])
    data.write("images/0000.png", encode_png(picture(9)[0]))
    data.write("images/0003.png", b"")
    maps.delete(["0001.png"])
    maps.write("0002.png", b"scribbled on")
    maps.write("notes.txt", b"mine")
    assert saved() == 3
    assert [maps.read(f"000{n}.png") == before[f"000{n}.png"] for n in range(4)] == [0, 1, 0, 1]
    assert saved("sr") == 4
    assert maps.read("0002.png") == b"scribbled on"
    assert maps.read("notes.txt") == b"mine"


def test_boxes_are_in_pixels_of_the_upright_image(tmp_path, out):
    upright = np.zeros((1200, 800, 3), np.uint8)
    upright[100:500, 400:700] = 255
    turned = Image.Exif()
    turned[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save(file := io.BytesIO(), "JPEG", exif=turned)
    Folder(tmp_path / "photos").write("turned.jpg", file.getvalue())
    Folder(tmp_path / "photos").write("flat.jpg", encode_jpeg(np.zeros_like(upright)))
    result = run_directly(tmp_path / "photos", methods="ft", crop="1:1,16:9", out=out)
    boxes = result.boxes.set_index(["image", "box"])
    found = boxes.loc["turned.jpg", "object"]
    assert (found.image_width, found.image_height, found.found) == (800, 1200, True)
    assert list(found[["x0", "y0", "x1", "y1"]]) == pytest.approx([400, 100, 700, 500], abs=8)
    wide = boxes.loc["turned.jpg", "16:9"]
    assert (wide.x1 - wide.x0) / (wide.y1 - wide.y0) == pytest.approx(16 / 9, abs=0.01)
    assert not boxes.loc["flat.jpg"].found.any()
    other = run_directly(tmp_path / "photos", methods="ft", crop="4:3", out=out)
    assert other.details["computed"] == {"boxes": 2}
    run_directly(tmp_path / "photos", methods="ft", out=out)
    assert not (out / "boxes.parquet").exists()


@pytest.mark.parametrize("name", ["summary.json", "job.toml", "report.html", "maps/ft/1/0000.png"])
def test_a_file_of_the_users_is_never_replaced(data, out, name):
    Folder(out).write(name, b"mine")
    with pytest.raises(BadInput, match="another --out"):
        run_directly(data, methods="ft", save_maps=True, out=out)
    assert (out / name).read_bytes() == b"mine"


@pytest.mark.parametrize("inside", ["", "/results"])
def test_outputs_inside_the_input_are_not_input(location, inside):
    for number, name in enumerate(["a.png", "paper/b.png"]):
        Folder(location).write(name, encode_png(picture(number)[0]))
    for out in (location + inside, location + inside, f"{location}/other"):
        result = run_directly(location, methods="ft", save_maps=True, out=out)
        assert (result.details["images"], result.details["failed"]) == (2, 0)


@pytest.mark.parametrize("source", ["set.zip", "lists/set.csv"])
def test_names_cannot_lead_out_of_the_output(tmp_path, source):
    home = Folder(tmp_path / "home")
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for number, name in enumerate(["../../../../a.png", f"{tmp_path}/b.png", "..\\..\\c.png"]):
            archive.writestr(name, encode_png(picture(number)[0]))
            home.write(f"{'abc'[number]}.png", encode_png(picture(number)[0]))
    home.write("set.zip", file.getvalue())
    home.write("lists/set.csv", f"image\n../a.png\n{home.url}/b.png\n../../home/c.png\n".encode())
    before = files(tmp_path)
    run_directly(f"{home.url}/{source}", methods="ft", save_maps=True, out=tmp_path / "a/b/out")
    assert {k: v for k, v in files(tmp_path).items() if not k.startswith("a/b/out/")} == before
    assert len(files(tmp_path / "a/b/out/maps/ft/1")) == 3
