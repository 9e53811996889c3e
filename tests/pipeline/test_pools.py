"""`detect`, `score` and `export` on so many pictures that they use processes."""

import signal
import subprocess
from concurrent.futures import Future

import psutil
import pytest

from flows.cli.app import exit_status
from flows.clusters import choice
from flows.clusters.local import LocalWorkers
from flows.commands.detect import detect_files
from flows.engine.failures import NearlyAllFailed
from flows.engine.watchdog import WorkerDied
from flows.engine.workers import Threads
from storage.folder import Folder
from storage.outputs import read_parquet
from tests import faulty_model
from tests.jobs import SALIENCY, run_directly, saliency, write_dataset
from tests.trials import Trial, wait_until

MODEL = """
import multiprocessing, os, pathlib, time

def predict(image):
    if multiprocessing.parent_process():
        {}
    return image[..., 0] / 255
"""
# What it takes for one image it never gives back.
GREEDY_MODEL = """
import os

def predict(image):
    if len(image) == 30 or "FULL" in os.environ:
        os.environ["FULL"] = "yes"
        raise MemoryError
    return image[..., 0] / 255
"""


def pictures_in(folder):
    names = (entry.name for entry in Folder(folder).list())
    return {name: Folder(folder).read(name) for name in names if name.endswith(".png")}


def test_processes_give_what_threads_give(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_dataset("data", 6)
    run_directly("data", methods="ft", out="run")
    Folder("data").write("images/0005.png", b"")
    images = " ".join(f"data/images/{number:04d}.png" for number in range(6))
    for out, seconds in (("threads", 100), ("processes", 0)):
        monkeypatch.setattr(choice, "LONG_SECONDS", seconds)
        for line in (
            f"detect {images} -m ft --out {out}/maps",
            f"score {out}/maps --masks data --out {out}/scores",
            f"export run -w cutouts --out {out}/exports",
        ):
            assert exit_status(line.split()) == 3
    assert len(pictures_in("threads")) == 10
    assert pictures_in("processes") == pictures_in("threads")
    scores = [
        read_parquet(Folder(f"{out}/scores"), "scores.parquet") for out in ("threads", "processes")
    ]
    assert len(scores[0]) == 5 and scores[0] == scores[1]


def detect_many(folder, in_a_worker):
    write_dataset(folder / "data", 1)
    (folder / "model.py").write_text(MODEL.format(in_a_worker))
    names = [f"{number}.png" for number in range(1000)]
    for name in names:
        (folder / name).hardlink_to(folder / "data/images/0000.png")
    return subprocess.Popen(
        [*SALIENCY, "detect", *names, "-m", "model.py:predict", "--out", "maps"],
        cwd=folder,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


@pytest.mark.parametrize("fault", ["os._exit(0)", "raise MemoryError"])
def test_a_crash_in_detect_costs_one_image(tmp_path, fault):
    write_dataset(tmp_path, 3)
    write_dataset(tmp_path, [1], shape=(30, 64))
    (tmp_path / "model.py").write_text(MODEL.format(f"if len(image) == 30: {fault}"))
    images, options = (tmp_path / "images").iterdir(), ["-m", "model.py:predict", "--out", "maps"]
    done = saliency("detect", *images, *options, cwd=tmp_path, status=3)
    assert "crashed its worker" in done.stdout + done.stderr
    assert sorted(pictures_in(tmp_path / "maps")) == ["0000.png", "0002.png"]


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_busy_workers_end_with_the_command(tmp_path, number):
    with detect_many(tmp_path, "pathlib.Path('busy').touch(); time.sleep(600)") as driver:
        wait_until((tmp_path / "busy").exists)
        workers = psutil.Process(driver.pid).children()
        driver.send_signal(number)
        errors = driver.communicate(timeout=60)[1]  # which waits for all that hold the pipe
    assert workers
    assert number == signal.SIGKILL or (driver.returncode, errors) == (130, "")


def test_an_image_that_the_run_isolated_is_not_tried_again(tmp_path):
    data = write_dataset(tmp_path / "data", 3)
    write_dataset(data, [3], shape=(faulty_model.HARD_EXIT, 64))
    trial = Trial(tmp_path, data)
    assert trial.run(workers=LocalWorkers(1)).details["failed"] == 1
    calls = trial.calls()
    saliency("export", trial.out, "-w", "masks", env=trial.environment, status=3)
    assert trial.calls() == calls
    exported = [name.split("/")[1] for name in pictures_in(trial.out / "exports")]
    assert sorted(exported) == ["ft"] * 4 + ["predict"] * 3


def test_a_worker_that_ran_out_of_memory_is_replaced(tmp_path):
    data = write_dataset(tmp_path / "data", 5)
    write_dataset(data, [1], shape=(30, 64))
    (tmp_path / "model.py").write_text(GREEDY_MODEL)
    method, workers = f"{tmp_path}/model.py:predict", LocalWorkers(1)
    result = run_directly(data, methods=method, out=tmp_path / "out", workers=workers)
    [(image, reason)] = result.failures[["image", "reason"]].values
    assert image == "0001.png" and "out of memory" in reason


def test_a_hang_costs_one_row(tmp_path):
    data = write_dataset(tmp_path / "data", 1)
    write_dataset(data, [1], shape=(30, 64))
    (tmp_path / "model.py").write_text(MODEL.format("if len(image) == 30: time.sleep(600)"))
    job = {"methods": f"{tmp_path}/model.py:predict", "out": tmp_path / "out", "deadline": 2}
    (data / "masks").rename(tmp_path / "unused")  # so that nothing compiles against the deadline
    result = run_directly(data, workers=choice.workers_here(2, seconds_each=0, risky=True), **job)
    assert result.failures["image"].tolist() == ["images/0001.png"]


def test_workers_that_always_die_end_detect_early(tmp_path, monkeypatch):
    class Dying(Threads):
        def submit(self, graph):
            deaths.append(future := Future())
            future.set_exception(WorkerDied())
            return future

    deaths = []
    monkeypatch.setattr(choice, "workers_here", lambda *_, **__: Dying(1))
    images = [f"{tmp_path}/images.zip!/{number}.png" for number in range(2000)]
    with pytest.raises(NearlyAllFailed, match="crashed its worker"):
        detect_files(images, str(tmp_path / "maps"), "centre")
    assert len(deaths) < 100
