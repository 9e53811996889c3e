"""The commands that start no server, and what `run` prints."""

import json
import shutil
import subprocess
import sys
import zlib

import numpy as np
import pandas
import pytest

from flows import open_run
from flows.cli.app import exit_status
from saliency_tasks import detect, score
from storage.decoding import decode_map, encode_jpeg, encode_png
from storage.folder import Folder
from tests.jobs import picture, run_directly, saliency, summary_of, write_dataset


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line beside the data set `data`. A job runs without Prefect."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("flows.commands.run.run", run_directly)
    write_dataset("data", 4)

    def run(line, status=0):
        found, printed = exit_status(line.split()), capsys.readouterr()
        assert found == status, printed
        return printed

    return run


def test_a_run_closes_with_its_scores_and_its_work(command):
    lines = command("run data -m ft -m sr --light 0.5,1").out.splitlines()
    first = summary_of("runs/data")["scores"][0]
    assert lines[2].split()[:4] == ["ft", "0.5", "4/4", f"{first['max_f']:.4f}"]
    assert lines[6].startswith("Computed 16 maps and 16 scores")
    assert len(lines) == 8
    assert "Computed nothing" in command("run runs/data/job.toml").out


def test_a_real_run_on_an_object_store(s3, running_prefect):
    Folder(write_dataset(f"{s3}/data", 3)).write("images/bad.png", b"")
    places = "--out", f"{s3}/out", "--store", f"{s3}/cache"
    done = saliency("run", f"{s3}/data", "-m", "ft", "--workers", 1, *places, status=3)
    assert f"{s3}/data/images/bad.png: The file is empty" in done.stderr
    expected = [score(detect(image, "ft"), mask)["mae"] for image, mask in map(picture, range(3))]
    assert list(open_run(f"{s3}/out").scores.mae) == expected
    assert run_directly(f"{s3}/out/job.toml").details["computed"] == {}


def test_fit_leaves_a_run_alone(command):
    command("run data -m ft")
    assert "another --out" in command("fit data -m fused", 2).err


def test_a_plan_of_many_new_files_reads_none(command, monkeypatch):
    monkeypatch.setattr("flows.commands.plan.MOST_FILES_READ", 2)
    Folder("data").write("images/0000.png", b"")
    planned = json.loads(command("plan data -m ft --json").out)
    assert (planned["new_files"], planned["failed"], planned["computed"]["ft"]) == (8, 0, 4)


def test_many_lights_close_with_their_mean(command):
    lines = command("run data -m ft -m sr --light 0.1:2:0.1 --limit 1").out.splitlines()
    mean = np.mean([row["mae"] for row in summary_of("runs/data")["scores"][:20]])
    assert [line.split()[1] for line in lines[2:6]] == ["1", "mean", "1", "mean"]
    assert lines[3].endswith(f"{mean:.4f}")


def test_failures_are_counted_and_grouped(command):
    for name in ("a", "b"):
        Folder("data").write(f"images/{name}.png", b"<html>")
    Folder("data").write("images/0000.png", b"")
    assert "3 of 6 images failed" in command("run data -m ft --out out", 3).err
    causes = json.loads(command("failures out --json").out)
    assert [(cause["count"], len(cause["examples"])) for cause in causes] == [(2, 2), (1, 1)]
    assert "1 in load: The file is empty" in command("failures out").out
    assert "The file is empty" in command("run data/images/0000.png -m ft", 1).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run", "Missing argument"),
        ("run nowhere", "does not exist"),
        ("run empty", "No pictures"),
        ("run none.toml", "no job file"),
        ("run data --masks empty", "No pictures"),
        ("run data -m ocltpp", "did you mean"),
        ("run data -m ocltp:superpixel=3", "superpixels"),
        ("run data -m ocltp:superpixels=-3", "superpixels"),
        ("run data -m none.py:predict", "does not exist"),
        ("run data -m maps:empty", "No pictures"),
        ("run data -m maps:data/masks --light 2", "normal light"),
        ("run data --light dark", "0.5,1,1.5"),
        ("run data --light 2:1:0.1", "start:stop:step"),
        ("run data --light -1", "from 0 to"),
        ("run data --lighting gamma", "gamma=0.5,2"),
        ("run data --crop wide", "16:9"),
        ("run data --keep all", "'pixels'"),
        ("run data --limit 0", "limit"),
        ("run data --workers two", "--workers"),
        ("run data --workers 2 --scheduler tcp://127.0.0.1:1", "give one"),
        ("run data --out data/masks/0000.png", "is a file"),
        ("run data --save-map", "--save-maps"),
        ("fit data -m fused --limit 2", "at least 4"),
        ("detect empty --out maps", "No pictures"),
        ("detect none.png --out maps", "no file"),
        ("detect data/images/0000.png --out maps -m ft -m sr", "one method"),
        ("detect data/images/0000.png --out maps -m none", "unknown method"),
        ("detect data/images/0000.png data/masks/0000.png --out maps", "both become"),
        ("detect data/images/0000.png --out data/images", "would replace"),
        ("detect data/images/0000.png --out data/masks", "would replace"),
        ("score empty --masks data", "No pictures"),
        ("score data/masks --masks data --out data/masks/0000.png", "is a file"),
        ("methods none", "unknown method"),
        ("status", "which store"),
        ("status data", "neither a store"),
        ("failures data", "no finished run"),
        ("report data", "no finished run"),
        ("export data", "no finished run"),
        ("export data -w everything", "cutouts"),
    ],
)
def test_a_mistake_is_one_line_and_starts_nothing(command, monkeypatch, tmp_path, line, message):
    monkeypatch.undo()  # the real `flows.run`
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(
        "flows.clusters.children.spawn", lambda *_, **__: pytest.fail("a server started")
    )
    (tmp_path / "empty").mkdir()
    before = sorted(Folder(tmp_path).list())
    (error,) = command(line, 2).err.splitlines()
    assert error.startswith("error: ")
    assert message in error
    assert sorted(Folder(tmp_path).list()) == before


def test_a_fault_of_ours_prints_its_traceback(command, monkeypatch):
    monkeypatch.setattr("flows.commands.run.run", lambda job: {}["fault"])
    error = command("run data", 1).err
    assert error.startswith("Traceback")
    assert "KeyError: 'fault'" in error


def test_light_commands_import_no_prefect(command):
    command("run data -m ft --out out")
    lines = [
        *("--help", "--version", "methods", "plan data", "status out", "failures out"),
        *("detect data/images/0000.png --out maps -m ft", "score data/masks --masks data"),
    ]
    script = f"""
import sys
from flows import open_run
from flows.cli.app import exit_status
assert not any(exit_status(line.split()) for line in {lines})
assert not {{"prefect", "distributed"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_arrow_is_not_imported_before_the_command_chooses_its_memory_pool():
    script = "import sys, flows.cli.app; assert 'pyarrow' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True, capture_output=True)


def test_a_plan_writes_nothing(command, tmp_path):
    def plan():
        before = sorted(Folder(tmp_path).list())
        planned = json.loads(command("plan data -m ft --save-maps --json").out)
        assert sorted(Folder(tmp_path).list()) == before
        return planned["computed"]

    for numbers in ([], [7]):
        write_dataset("data", numbers)
        planned = plan()
        command("run data -m ft --save-maps")
        assert planned == summary_of("runs/data")["computed"]
    assert "Nothing to compute" in command("plan data -m ft --save-maps").out
    assert "evaluate (sr)" in command("plan data -m ft -m sr").out


def test_status_finds_the_store_from_anything(command):
    command("run data -m ft --out out --store cache")
    for place in ("out", "cache", "out/job.toml", "--store cache"):
        status = json.loads(command(f"status {place} --json").out)
        assert [(run["state"], run["images"]) for run in status["runs"]] == [("finished", 4)]
        results = {row["stage"]: row["results"] for row in status["stages"]}
        assert results == {"identify": 8, "ft": 4, "evaluate": 4}
    assert "finished" in command("status out").out


def test_parameters_are_listed_as_they_are_typed(command):
    assert "rgb+hsl+luv+cmy" in command("methods ocltp").out
    assert {"fused", "ocltp", "sddlc"} <= json.loads(command("methods --json").out).keys()


def test_detect_keeps_a_map_whose_editor_kept_the_signature(command):
    line = "detect data/images/0000.png --out maps -m ft"
    command(line)
    ours = Folder("maps").read("0000.png")
    edited = encode_png(picture(0)[1])
    edited = ours[: ours.index(b"IDAT") - 4] + edited[edited.index(b"IDAT") - 4 :]
    Folder("maps").write("0000.png", edited)
    assert "would replace your" in command(line, 2).err
    assert Folder("maps").read("0000.png") == edited


def test_detect_replaces_its_maps_of_the_first_release(command):
    plain, text = encode_png(picture(0)[1]), b"tEXtSoftware\0saliency"
    chunk = (len(text) - 4).to_bytes(4) + text + zlib.crc32(text).to_bytes(4)
    Folder("maps").write("0000.png", earlier := plain[:33] + chunk + plain[33:])
    command("detect data/images/0000.png --out maps -m ft")
    assert Folder("maps").read("0000.png") != earlier


def test_detect(command):
    Folder("data").write("images/0001.jpg", encode_jpeg(picture(1)[0]))
    Folder("data").write("images/bad.png", b"")
    images = " ".join(f"data/images/{name}" for name in ("0000.png", "0001.png", "0001.jpg"))
    command(f"detect {images} --out maps")
    assert "bad.png" in command(f"detect {images} data/images/bad.png --out maps -m ft", 3).err
    assert {e.name for e in Folder("maps").list()} == {"0000.png", "0001.png.png", "0001.jpg.png"}
    saved = decode_map(Folder("maps").read("0000.png"))
    np.testing.assert_array_equal(saved / np.float32(255), detect(picture(0)[0], "ft"))
    command("detect data/images/bad.png --out maps", 1)


def test_detect_takes_a_folder_as_a_run_does(command):
    for name in ("cats/a.jpg", "dogs/a.jpg", "dogs/a.jpeg"):
        Folder("data").write(f"images/{name}", encode_jpeg(picture(len(name))[0]))
    Folder("data").write("images/broken.zip", b"no archive")
    command("run data -m ft --save-maps --out run", 3)
    saved = Folder("run/maps/ft/1")
    expected = {entry.name: saved.read(entry.name) for entry in saved.list()}
    assert {"0000.png", "cats/a.png", "dogs/a.jpg.png", "dogs/a.jpeg.png"} < set(expected)
    for _ in range(2):  # the second time, its own maps lie among the images
        assert "broken.zip" in command("detect data -m ft --out data/images/made", 3).err
        made = Folder("data/images/made")
        assert {entry.name: made.read(entry.name) for entry in made.list()} == expected


def test_names_that_clash_in_a_folder_are_sent_to_a_run_which_keeps_them_apart(command):
    for number, name in enumerate(["a.jpg", "a.jpeg", "a.jpg.jpeg"]):
        Folder("photos").write(name, encode_jpeg(picture(number)[0]))
    assert "`saliency run --save-maps`" in command("detect photos -m ft --out maps", 2).err
    command("run photos -m ft --save-maps --out run")
    assert len(list(Folder("run/maps/ft/1").list())) == 3


def test_detect_refuses_a_folder_that_needs_a_run(command, monkeypatch):
    monkeypatch.setattr("flows.commands.detect.MOST_FILES", 7)
    assert "use `saliency run`" in command("detect data -m ft --out maps", 2).err
    assert not list(Folder("maps").list())


def write_maps(pattern, numbers):
    maps = [picture(number)[0][..., 0].copy() for number in numbers]
    for number, values in zip(numbers, maps, strict=True):
        Folder(".").write(pattern.format(f"{number:04d}"), encode_png(values))
    return maps


@pytest.mark.parametrize("masks", ["data", "data/masks"])
def test_score_takes_several_folders_with_affixes(command, masks):
    maps = write_maps("A/{}_A.png", range(4))
    write_maps("B/pred-{}.png", range(4))
    shutil.make_archive("C", "zip", "A")
    command(f"score A B C.zip --masks {masks} --out out")
    expected = [score(values, picture(n)[1])["mae"] for n, values in enumerate(maps)]
    scores = pandas.read_parquet("out/scores.parquet")
    assert list(scores.mae) == expected * 3
    rows = [(row["dataset"], row["method"], row["n"]) for row in summary_of("out")["scores"]]
    assert rows == [("data", name, 4) for name in "ABC"]


def test_score_is_loud_about_what_does_not_pair(command):
    write_maps("A/{}.png", [0, 1, 2, 8, 9])
    printed = command("score A --masks data/masks --out out", 3)
    assert "3/4" in printed.out
    assert "0003.png: A has no map" in printed.err
    assert "maps without a mask, such as '0008.png': 2" in printed.err
    assert summary_of("out")["failed"] == 1


def test_saved_maps_score_as_their_run_did(command):
    command("run data -m ft --save-maps --no-stretch --out out")
    command("score out/maps/ft/1 --masks data --no-stretch --out scored")
    command("run data -m maps:out/maps/ft/1 --no-stretch --out ready")
    first, scored, ready = (summary_of(out)["scores"] for out in ("out", "scored", "ready"))
    assert first == scored == ready
    command("score out/maps/ft/1 --masks data --out out", 2)
