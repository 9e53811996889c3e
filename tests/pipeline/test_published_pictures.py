"""Cut-outs, crops and thumbnails as outputs of a job, of `export` and of `detect`."""

import io
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from flows.cli.app import exit_status
from flows.graph import exports
from flows.settings import load_job, make_job
from storage.folder import Folder
from tests.files.samples import ADOBE_RGB, saved
from tests.jobs import run_directly, write_dataset

YELLOW, BLUE = (240, 200, 30), (40, 70, 160)
MASK = cv2.circle(np.zeros((240, 320), np.uint8), (128, 120), 60, 255, -1)
SCENE = np.where(MASK[..., None], YELLOW, BLUE).astype(np.uint8)
WALL = np.full_like(SCENE, BLUE)
JOB = {"methods": "ft", "export": "cutouts,crops,thumbnails", "size": "40x40,64x36", "out": "out"}


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Folder("in").write("disc.png", saved(SCENE))
    Folder("in").write("wall.png", saved(WALL))


def command(line, status=0):
    assert exit_status(line.split()) == status


def files(folder):
    found = (path for path in Path(folder).rglob("[!.]*.*") if ".saliency" not in path.parts)
    return {str(path.relative_to(folder)): Image.open(path).size for path in found}


def drawn(result):
    return {name: n for name, n in result.details["computed"].items() if "export" in name}


def test_a_job_writes_only_the_pictures_that_are_new_or_changed(monkeypatch):
    decodings, decode = [], exports.decode_photo
    monkeypatch.setattr(
        exports, "decode_photo", lambda *a, **k: decodings.append(1) or decode(*a, **k)
    )
    result = run_directly("in", **JOB)
    sizes = {"crops/ft/1x1": (240, 240), "crops/ft/16x9": (320, 180)}
    sizes |= {"thumbnails/ft/40x40": (40, 40), "thumbnails/ft/64x36": (64, 36)}
    expected = {f"{at}/1/{name}.jpg": sizes[at] for at in sizes for name in ("disc", "wall")}
    assert files("out/exports") == {**expected, "cutouts/ft/1/disc.png": (320, 240)}
    assert len(decodings) == 2 + 2 + 1
    assert result.boxes.set_index("image").found.to_dict() == {"disc.png": True, "wall.png": False}

    times = {name: Path("out/exports", name).stat().st_mtime_ns for name in expected}
    assert run_directly("out/job.toml").details["computed"] == {}
    command("export out -w cutouts,crops,thumbnails")
    assert len(decodings) == 5
    more = run_directly("in", **JOB | {"size": "40x40,64x36,20x20", "trim": True})
    assert drawn(more) == {"export.thumbnails": 2, "export.cutouts": 2}
    assert times == {name: Path("out/exports", name).stat().st_mtime_ns for name in expected}


def test_a_cutout_comes_and_goes_with_its_object():
    job = {**JOB, "export": "cutouts", "size": None, "picture_format": "webp"}
    run_directly("in", **job)
    Folder("in").write("disc.png", saved(WALL))
    Folder("in").write("wall.png", saved(SCENE))
    run_directly("in", **job)
    assert list(files("out/exports")) == ["cutouts/ft/1/wall.webp"]
    Path("in/wall.png").unlink()
    run_directly("in", **job, prune=True)
    assert not files("out/exports")


def test_pruning_knows_the_folders_of_sizes():
    run_directly("in", **JOB)
    Path("in/wall.png").unlink()
    run_directly("in", **JOB, prune=True)
    assert [Path(name).stem for name in files("out/exports")] == ["disc"] * 5


def test_shards_hold_each_size_and_no_empty_cutout():
    import webdataset

    run_directly("in", methods="ft", out="out")
    command("export out -w cutouts -w thumbnails --size 8x8,9x4 --format webdataset")
    for place, count in {"cutouts/ft": 1, "thumbnails/ft/8x8": 2, "thumbnails/ft/9x4": 2}.items():
        shards = list(map(str, Path("out/exports", place).glob("*.tar")))
        assert len(list(webdataset.WebDataset(shards, shardshuffle=False))) == count


def test_an_unchanged_rerun_on_s3_touches_no_picture(s3, s3_proxy):
    for name in ("disc.png", "wall.png"):
        Folder(s3).write(f"in/{name}", Path("in", name).read_bytes())

    def requests_for_pictures():
        s3_proxy.requests.clear()
        run_directly(f"{s3}/in", **JOB | {"out": f"{s3}/out"})
        return [verb for verb, path in s3_proxy.requests if path.endswith((".png", ".jpg"))]

    assert requests_for_pictures().count("PUT") == 9
    assert requests_for_pictures() == []


def test_a_run_without_masks_sums_up_its_confidence():
    write_dataset("many", 11, masks=False)
    Folder("many").write("images/wall.png", saved(WALL))
    plain = run_directly("many", light="0.5,1", out="plain")
    table = run_directly("many", light="0.5,1", crop="1:1", out="table").boxes
    assert not Path("plain/boxes.parquet").exists()
    assert [row["light"] for row in plain.details["confidence"]] == [0.5, 1]
    for row in plain.details["confidence"]:
        own = table[(table.box == "object") & (table.light == row["light"])]
        assert (row["n"], row["found"], sum(row["histogram"])) == (12, own.found.sum(), 12)
        expected = np.percentile(own.confidence, [5, 50, 95], method="inverted_cdf")
        assert [row["p5"], row["p50"], row["p95"]] == pytest.approx(expected, abs=1e-3)
        assert row["mean"] == pytest.approx(own.confidence.mean(), abs=1e-3)
        assert row["p5"] == 0 < row["p50"]


def test_detect_cuts_out_one_photograph_and_flags_another(capsys):
    command("detect in/disc.png in/wall.png -w cutouts -m ft", 3)
    assert files("cutouts") == {"disc.png": (320, 240)}
    assert "wall.png: nothing stands out" in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["png", "jpeg", "webp", "avif"])
def test_a_cutout_looks_like_its_input_and_holds_nothing_private(kind):
    exif = Image.Exif()
    exif[0x013B], exif[0x8825] = "A. Private", {1: "N", 2: (51.0, 30.0, 7.0)}
    private = {"exif": exif, "xmp": b"<x>A. Private</x>", "comment": "A. Private"}
    photo = saved(SCENE, "JPEG", quality=98, icc_profile=ADOBE_RGB, dpi=(300, 300), **private)
    Path("a.jpg").write_bytes(photo)
    for _ in range(2):  # it replaces its own
        command(
            f"detect a.jpg -w cutouts --picture-format {kind} --trim --margin 0.1 --background red"
        )
    (path,) = Path("cutouts").iterdir()
    picture = Image.open(io.BytesIO(data := path.read_bytes()))
    assert picture.size == pytest.approx((145, 145), abs=4)
    assert picture.getpixel((2, 2)) == pytest.approx((255, 0, 0), abs=3)
    assert picture.getpixel((72, 72)) == pytest.approx((254, 201, 0), abs=4)
    assert exports.decode_photo(data).dpi == pytest.approx((300, 300), abs=0.1)
    assert b"Private" not in data and not picture.getexif().get_ifd(0x8825)


def test_thumbnails_zoom_pad_and_keep_transparency():
    large = cv2.resize(SCENE, None, fx=8, fy=8, interpolation=cv2.INTER_NEAREST)
    Path("a.jpg").write_bytes(saved(large, "JPEG"))
    options = (
        "--size 60x60,200x50 --picture-format png --zoom --pad --margin 0.25 -m ft --out small"
    )
    command(f"detect a.jpg {options} --background #000")
    square, wide = (np.asarray(Image.open(f"small/a-{size}.png")) for size in ("60x60", "200x50"))
    assert cv2.boundingRect(np.uint8(square[..., 0] > 140)) == pytest.approx(
        (10, 10, 40, 40), abs=1
    )
    assert wide.shape == (50, 200, 3)
    assert wide.any(axis=(0, 2)).sum() == pytest.approx(50 * 320 / 180, abs=2)

    Path("b.png").write_bytes(saved(np.dstack([SCENE, MASK])))
    command(f"detect b.png {options}")
    rgba = np.asarray(Image.open("small/b-200x50.png"))
    assert not rgba[rgba[..., 3] == 0].any()
    assert np.abs(rgba[rgba[..., 3] > 64, :3].astype(int) - YELLOW).max() < 24


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"export": "cutout"}, "unknown kind 'cutout'"),
        ({"size": "400"}, "not a size"),
        ({"size": "0x9"}, "not a size"),
        ({"size": "99999x99999"}, "1 to 8192"),
        ({"background": "blurple"}, "not an opaque colour"),
        ({"background": "#ffffff80"}, "not an opaque colour"),
        ({"picture_format": "gif"}, "png, jpeg, webp, avif"),
        ({"quality": 0}, "1 to 100"),
        ({"margin": 20}, "share of the object"),
    ],
)
def test_a_wrong_setting_is_named_before_anything_starts(setting, message, capsys):
    with pytest.raises(ValueError, match=message):
        make_job("in", **setting)
    ((key, value),) = setting.items()
    command(f"detect in/disc.png --{key.replace('export', 'what').replace('_', '-')} {value}", 2)
    assert message in capsys.readouterr().err


def test_a_job_file_takes_the_same_settings():
    Path("job.toml").write_text('images = "in"\nsize = ["9x9"]\nexport = ["cutouts"]\npad = true')
    job = load_job("job.toml")
    assert (job.exported, job.style.pad) == (["cutouts", "thumbnails"], True)
