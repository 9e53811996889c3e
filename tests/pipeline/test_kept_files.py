"""No command deletes or replaces a file that is someone else's, or that it cannot make again."""

import io
import json
import shutil
import subprocess
import sys
import tarfile
from functools import partial
from pathlib import Path

import pandas
import pytest
from PIL import Image

from flows import open_run
from flows.cli.app import exit_status
from flows.commands.console import ConsoleProgress
from flows.commands.job_run import JobRun
from flows.engine.workers import Threads
from flows.errors import BadSettings
from flows.results.packed import Packed
from flows.settings import make_job
from storage.cache import Store, load_index
from storage.cache.store import shelf_names
from storage.decoding import encode_png
from storage.folder import Folder, disk
from tests.jobs import picture, run_directly, summary_of, write_dataset

SHARDS = "--format webdataset"
# A run with `--save-maps --limit 3` on `a/photos`, its exports and its paper, by version 0.1.
FIRST_RELEASE = Path(__file__).with_name("outputs-0.1.tar.xz")


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs a command line beside the data set `data`, and gives all that it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("flows.commands.run.run", run_directly)
    monkeypatch.setattr("tests.jobs.JobRun", partial(JobRun, listeners=[ConsoleProgress()]))
    write_dataset("data", 3)

    def run(line, status=0):
        found, printed = exit_status(line.split()), capsys.readouterr()
        assert found == status, printed
        return printed.out + printed.err

    return run


def contents(folder, ending=""):
    folder = Folder(folder)
    names = (entry.name for entry in folder.list() if "/." not in f"/{entry.name}")
    return {name: folder.read(name) for name in names if name.endswith(ending)}


def samples_in(folder):
    """The image and the picture of each sample of the shards, in order."""
    found = []
    for shard in contents(folder, ".tar").values():
        with tarfile.open(fileobj=io.BytesIO(shard)) as tar:
            files = [tar.extractfile(member).read() for member in tar]
        found += [(json.loads(b)["image"], a) for a, b in zip(files[::2], files[1::2], strict=True)]
    return sorted(found)


def images_in(folder):
    return [image for image, _ in samples_in(folder)]


def replace_image(number, data="data"):
    Folder(data).write(f"images/{number:04d}.png", encode_png(picture(number + 50)[0]))


def remove_image(number, data="data"):
    Folder(data).delete([f"{side}/{number:04d}.png" for side in ("images", "masks")])


def retouch(path):
    """Change a file without changing its size, as a listing cannot see."""
    content = bytearray(Path(path).read_bytes())
    content[-1] ^= 1
    Path(path).write_bytes(content)
    return bytes(content)


@pytest.mark.parametrize("layout", ["", SHARDS])
def test_exports_outlive_their_originals(command, layout):
    export = f"export out -w cutouts {layout}"
    command("run data -m ft --out out")
    command(export)
    before = contents("out/exports/cutouts")
    replace_image(0)
    command("run data -m ft --out out")
    Path("data").rename("archive")
    assert "Kept 1 picture of images that now fail" in command(export, 3)
    assert contents("out/exports/cutouts") == before
    Path("archive").rename("data")
    command(export)
    assert contents("out/exports/cutouts") != before


def test_ready_maps_are_saved_under_normal_light_and_only_once(command):
    run = "run data -m maps:data/masks --light 0.5,1 --save-maps --out out"
    command(run)
    assert sorted(contents("out/maps")) == [f"masks/1/000{number}.png" for number in range(3)]
    assert "Computed nothing" in command(run)


def test_exported_boxes_outlive_their_originals(command):
    command("run data -m ft --keep scores --out out")
    command("export out --crop 1:1")
    Path("data").rename("archive")
    assert "3 images would now have no box" in command("export out --crop 4:3", 1)
    assert set(pandas.read_parquet("out/exports/boxes.parquet").box) == {"object", "1:1"}


def test_corrected_pictures_stay_even_in_a_copy_of_the_folder(command):
    command("run data -m ft --out out")
    command("export out -w masks --out first")
    shutil.copytree("first", "labels", copy_function=shutil.copy)
    before = contents("labels/masks/ft/1")
    Image.fromarray(picture(0)[1]).save("labels/masks/ft/1/0000.png")
    retouch("labels/masks/ft/1/0001.png")
    Path("labels/masks/ft/1/0003.png").write_bytes(b"mine")
    mine = contents("labels/masks/ft/1")
    write_dataset("data", [3])
    for number in range(3):
        replace_image(number)
    command("run data -m ft --out out")
    assert "Kept 3 pictures changed by someone else" in command("export out -w masks --out labels")
    after = contents("labels/masks/ft/1")
    assert after.pop("0002.png") != before["0002.png"]
    assert after.items() < mine.items()


def test_a_changed_shard_stays_and_no_sample_comes_twice(command, monkeypatch):
    monkeypatch.setattr("storage.outputs.shard_folder.MOST_SAMPLES", 1)
    command("run data -m ft --out out")
    command(f"export out {SHARDS}")
    before = samples_in("out/exports")
    shard = min(Path("out/exports").rglob("*.tar"))
    mine = retouch(shard)
    for number in (0, 2):
        replace_image(number)
    command("run data -m ft --out out")
    assert "Kept 1 picture changed by someone else" in command(f"export out {SHARDS}")
    assert shard.read_bytes() == mine
    after = samples_in("out/exports")
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False]


def test_a_batch_that_comes_again_leaves_no_sample_twice(command, monkeypatch):
    write_once = Packed._write

    def write_twice(*arguments):
        results = list(arguments[-1])
        write_once(*arguments[:-1], iter(results))
        write_once(*arguments[:-1], iter(results[:1]))

    monkeypatch.setattr(Packed, "_write", write_twice)
    command("run data -m ft --light 0.5,1 --out out")
    command(f"export out {SHARDS}")
    assert images_in("out/exports") == sorted(["0000", "0001", "0002"] * 2)


@pytest.mark.parametrize("moment", ["before", "after"])
def test_what_an_interrupted_run_saved_is_still_ours(command, monkeypatch, moment):
    run = "run data -m ft --save-maps --out out"
    command(run)
    replace_image(1)
    write = disk.write

    def interrupted(path, data):
        if moment == "after" or not path.endswith(".png"):
            write(path, data)
        if path.endswith(".png"):
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(disk, "write", interrupted)
        command(run, 130)
    if moment == "after":
        write_dataset("data", [1])
    assert "Kept" not in command(run)
    command("run data -m ft --save-maps --out fresh")
    assert contents("out/maps") == contents("fresh/maps")


def test_pictures_of_departed_images_are_counted_until_they_are_pruned(command):
    def previews():
        store = Store("out/store")
        shelves = [store.shelf(name) for name in shelf_names(store) if name.startswith("preview")]
        return {key[:16] for shelf in shelves for key in load_index(shelf).keys.tolist()}

    write_dataset("data", [3])
    command("run data -m ft -m sr --save-maps --out out")
    command("report out")
    command("export out -m ft -w masks -w relit")
    command(f"export out -m ft -w cutouts --out shards {SHARDS}")
    Path("out/maps/ft/1/mine.png").write_bytes(b"mine")
    retouch("out/exports/masks/ft/1/0001.png")
    remove_image(0)
    remove_image(1)
    run = "run data -m ft --save-maps --out out"
    assert "Kept 4 pictures of images that have left" in command(run)
    assert "Kept 2 pictures of images that have left" in command("export out -m ft -w masks")
    assert (len(contents("out/maps")), len(previews())) == (9, 4)

    assert "have left" not in command(f"{run} --limit 1")
    assert "limit" in command(f"{run} --limit 1 --prune", 2)
    assert "limit" in command("export out --prune", 2)

    command(f"{run} --prune")
    left = {f"{method}/1/000{number}.png" for method in ("ft", "sr") for number in (2, 3)}
    assert contents("out/maps").keys() == {*left, "ft/1/mine.png"}
    assert sorted(contents("out/exports/masks/ft/1")) == ["0001.png", "0002.png", "0003.png"]
    assert sorted(contents("out/exports/relit/1")) == ["0002.png", "0003.png"]
    assert len(previews()) == 2
    assert "prune =" not in Path("out/job.toml").read_text()
    kept = samples_in("shards")[2:]
    command(f"export out -m ft -w cutouts --out shards {SHARDS} --prune")
    assert samples_in("shards") == kept


def test_a_shard_is_packed_again_without_the_samples_that_it_loses(command, monkeypatch):
    monkeypatch.setattr("flows.commands.export.workers_here", lambda *_, **__: Threads(1))
    write_dataset("data", 40, shape=(12, 16))
    command("run data -m ft --out out")
    command(f"export out {SHARDS}")
    before = samples_in("out/exports")
    assert len(contents("out/exports", ".tar")) < 10
    remove_image(0)
    command("run data -m ft --out out")
    command(f"export out {SHARDS} --prune")
    assert samples_in("out/exports") == before[1:]
    assert "Exporting" not in command(f"export out {SHARDS}")


def test_an_unchanged_rerun_on_s3_asks_for_no_picture(s3, s3_proxy, command):
    run = f"run data -m ft --save-maps --out {s3}/out --store cache"
    exports = [f"export {s3}/out -w masks", f"export {s3}/out {SHARDS}"]
    for line in (run, *exports):
        command(line)
    s3_proxy.requests.clear()
    for line in (run, *exports):
        command(line)
    assert [path for _, path in s3_proxy.requests if path.endswith((".png", ".tar"))] == []
    Folder(s3).write("out/maps/ft/1/0000.png", b"mine")
    replace_image(0)
    remove_image(2)
    command(f"{run} --prune")
    assert sorted(maps := contents(f"{s3}/out/maps/ft/1")) == ["0000.png", "0001.png"]
    assert maps["0000.png"] == b"mine"
    assert images_in(f"{s3}/out/exports") == ["0000", "0001"]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("run data -m ft --out out", "scores.parquet"),
        ("run data -m ft --out out", "summary.json"),
        ("score data/masks --masks data --out out", "curves.parquet"),
    ],
)
def test_a_changed_table_stops_the_command(command, line, name):
    command(line)
    retouch(f"out/{name}")
    before = contents("out")
    assert f"{name} was changed since" in command(line, 2)
    assert contents("out") == before
    Path("out", name).unlink()
    command(line)


def test_an_edited_report_and_edited_paper_files_stay(command):
    command("run data -m ft --out out")
    command("report out")
    mine = retouch("out/paper/tables.tex")
    command("run data -m sr --out out")
    assert "Kept paper/tables.tex" in command("report out")
    assert Path("out/paper/tables.tex").read_bytes() == mine
    assert "| sr |" in Path("out/paper/data-scores.md").read_text()
    retouch("out/report.html")
    assert "report.html was changed since" in command("report out", 2)


def test_options_are_never_written_into_the_job_file_that_is_run(command):
    command("run data -m ft --out out")
    written = Path("out/job.toml").read_text()
    command("run out/job.toml --limit 2 -m sr")
    assert Path("out/job.toml").read_text() == written
    assert open_run("out").job.limit == 2
    assert open_run("out").map("0000", "sr").shape == (48, 64)
    command("gc out")
    assert "Computed nothing" in command("run out/job.toml")
    assert summary_of("out")["images"] == 3


def test_an_edited_job_file_stays_and_misleads_no_reader(command):
    command("run data -m ft --out out")
    edited = Path("out/job.toml").read_text().replace('"ft"', '"sr"') + "# mine\n"
    Path("out/job.toml").write_text(edited)
    assert [method.name for method in open_run("out").methods] == ["ft"]
    assert "which someone has changed" in command("run data -m hc --out out")
    command("run out/job.toml")
    assert Path("out/job.toml").read_text() == edited
    assert list(open_run("out").summary.method) == ["sr"]


def test_data_sets_of_one_name_get_folders_of_their_own(command, tmp_path, monkeypatch):
    (home := tmp_path / "project").mkdir()
    monkeypatch.chdir(home)
    clients = {"clientA": "photos", "clientB": "clientB-photos"}
    for number, client in enumerate(clients):
        write_dataset(f"{client}/photos", [number])
        command(f"run {client}/photos -m ft --save-maps")
    monkeypatch.chdir(home.rename(tmp_path / "moved"))
    for number, (client, out) in enumerate(clients.items()):
        assert list(contents(f"runs/{out}/maps/ft/1")) == [f"000{number}.png"]
        command(f"gc runs/{out}")
        assert "Computed 0 maps" in command(f"run {client}/photos/images -m ft --save-maps")
    assert len(list(Path("runs").iterdir())) == 2
    Path("each.toml").write_text('images = "photos"\nmethods = "ft"')
    for client in clients:
        command(f"run each.toml --data {client}")
    assert len(list(Path("runs").iterdir())) == 4


def test_two_runs_that_start_together_do_not_share_a_default_folder(command):
    jobs = [make_job(write_dataset(f"{client}/photos", 1), methods="ft") for client in "ab"]
    run_directly(jobs[0])
    with pytest.raises(BadSettings, match="has just taken"):
        run_directly(jobs[1])


def test_exports_of_other_data_are_neither_replaced_nor_pruned(command):
    for name, numbers in (("more", [7]), ("clash", [0])):
        command(f"run {write_dataset(name, numbers, shape=(20, 30))} -m ft")
    command("run data -m ft")
    command("export runs/data --out all")
    assert "have left" not in command("export runs/more --out all")
    before = contents("all/maps")
    assert "other images" in command("export runs/clash --out all", 2)
    assert "other data" in command("export runs/more --out all --prune", 2)
    assert contents("all/maps") == before and len(before) == 4
    command("export runs/more --out runs/data/exports")
    command("run data -m ft --prune")
    assert list(contents("runs/data/exports/maps")) == ["ft/1/0007.png"]


KILLED_AT_A_TABLE = """
import os, sys
from tests.jobs import run_directly
def replace(source, target, replace=os.replace):
    if target.endswith("/curves.parquet"):
        os._exit(9)
    replace(source, target)
os.replace = replace
run_directly(sys.argv[1], methods={"method": "centre", "name": "ft"}, out=sys.argv[2])
"""


def test_a_kill_between_two_tables_leaves_no_run_to_read(command, tmp_path):
    command("run data -m ft --out out")
    command("report out")
    arguments = [sys.executable, "-c", KILLED_AT_A_TABLE, tmp_path / "data", tmp_path / "out"]
    assert subprocess.run(arguments, cwd=Path(__file__).parents[2]).returncode == 9
    assert not Path("out/report.html").exists()
    for reader in ("report", "export"):
        assert "interrupted" in command(f"{reader} out", 2)
    command("run data -m ft --out out")
    command("report out")


def test_ctrl_c_while_tables_are_written_leaves_the_earlier_run_whole(command, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    command("run data -m ft --boxes --out out")
    before = contents("out", (".parquet", ".json", ".toml")).items()
    monkeypatch.setattr("flows.commands.job_run.write_summary", interrupt)
    command("run data -m sr --out out", 130)
    after = contents("out")
    assert [name for name, content in before if after[name] != content] == []
    assert list(Path("out").glob(".*.partial")) == []


@pytest.mark.parametrize("name", ["scores", "curves", "images"])
@pytest.mark.parametrize("most_rows_held", [0, 100])
def test_readers_refuse_a_table_of_another_run(command, monkeypatch, name, most_rows_held):
    monkeypatch.setattr("flows.results.result.MOST_ROWS_HELD", most_rows_held)
    command("run data -m ft --out out")
    replace_image(0)
    command("run data -m ft --out other")
    shutil.copy(f"other/{name}.parquet", "out")
    assert f"{name}.parquet is no longer the one" in command("report out", 2)


def test_a_run_in_which_all_images_fail_leaves_the_earlier_results(command):
    command("run data -m ft --out out")
    scores = open_run("out").scores
    for path in Path("data/images").iterdir():
        path.write_bytes(b"")
    command("run data -m ft --out out", 1)
    assert "3 in load: The file is empty" in command("failures out")
    assert open_run("out").scores.equals(scores) and open_run("out").failures.empty
    write_dataset("data", 3)
    command("run data -m ft --out out")
    assert "No image failed" in command("failures out")


@pytest.fixture
def first_release(command):
    shutil.unpack_archive(FIRST_RELEASE)
    return Path("runs/photos")


def test_folders_of_the_first_release_are_renewed_except_where_edited(command, first_release):
    exports, photos = first_release / "exports", "a/photos"
    Image.fromarray(picture(0, (24, 32))[1]).save(exports / "masks/ft/1/0000.png")
    Image.open(exports / "overlays/ft/1/0000.jpg").save(exports / "overlays/ft/1/0000.jpg")
    with (first_release / "paper/tables.tex").open("a") as tables:
        tables.write("% mine\n")
    before = contents(first_release)
    for number in (0, 1):
        Folder(photos).write(
            f"images/000{number}.png", encode_png(picture(9 - number, (24, 32))[0])
        )
    remove_image(2, photos)
    command(f"run {photos} -m ft --save-maps --prune")
    command("export runs/photos -w masks -w cutouts -w overlays -w boxes")
    command(f"export runs/photos {SHARDS}")
    command("report runs/photos")
    after = contents(first_release)
    assert {n for n in before if after.get(n) == before[n] and not n.startswith("store/")} - {
        *("failures.parquet", "exports/failures.parquet")
    } == {"exports/masks/ft/1/0000.png", "exports/overlays/ft/1/0000.jpg", "paper/tables.tex"}
    assert not [name for name in after if "0002." in name]
    assert images_in(exports) == ["0000", "0001", "0003"]
    assert not [*first_release.rglob(".saliency-files.json"), *first_release.rglob(".written.npy")]


def test_a_run_of_the_first_release_is_read_and_not_taken_over(command, first_release):
    before = contents(first_release / "exports/cutouts")
    shutil.rmtree("a")
    command("export runs/photos -w cutouts -w masks", 3)
    assert contents(first_release / "exports/cutouts") == before
    command("report runs/photos")
    assert "(first 3," in (first_release / "paper/a-scores.md").read_text()
    assert make_job(write_dataset("b/photos", 1)).out.endswith("runs/b-photos")
