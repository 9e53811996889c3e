"""`detect`, `score` and `export` on so many pictures that they use processes."""

import os
import signal
import subprocess

import psutil
import pytest

from flows.cli import exit_status
from flows.clusters import pools
from storage.folder import Folder
from storage.outputs import read_parquet
from tests.jobs import SALIENCY, run_directly, write_dataset
from tests.trials import wait_until

pytestmark = pytest.mark.skipif(os.cpu_count() == 1, reason="one core gets no processes")

MODEL = """
import multiprocessing, os, pathlib, time

def predict(image):
    if multiprocessing.parent_process():
        {}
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
        monkeypatch.setattr(pools, "LONG_SECONDS", seconds)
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


def test_a_crash_is_one_line(tmp_path):
    with detect_many(tmp_path, "os._exit(0)") as driver:
        (line,) = driver.communicate(timeout=60)[1].splitlines()
    assert driver.returncode == 1 and "a worker process crashed" in line


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_busy_workers_end_with_the_command(tmp_path, number):
    with detect_many(tmp_path, "pathlib.Path('busy').touch(); time.sleep(600)") as driver:
        wait_until((tmp_path / "busy").exists)
        workers = psutil.Process(driver.pid).children()
        driver.send_signal(number)
        errors = driver.communicate(timeout=60)[1]  # which waits for all that hold the pipe
    assert workers
    assert number == signal.SIGKILL or (driver.returncode, errors) == (130, "")
