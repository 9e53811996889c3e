"""Signals to the command and its workers, and what a run leaves behind."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

from storage.cache.records import list_runs
from tests import faulty_model
from tests.jobs import saliency, write_dataset
from tests.trials import Trial, wait_until

IMAGES = 60


@pytest.fixture
def trial(tmp_path):
    return Trial(tmp_path, write_dataset(tmp_path / "data", IMAGES), pace=0.05)


def check_a_rerun_does_only_the_rest(trial):
    kept, calls = trial.stored("predict"), len(trial.calls())
    assert kept
    trial.environment["CALL_SECONDS"] = "0"
    trial.run()
    assert len(trial.calls()) - calls == IMAGES - kept
    trial.run(out=trial.folder / "undisturbed", store=trial.folder / "fresh")
    assert trial.scores() == trial.scores(trial.folder / "undisturbed")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_ends_quietly_and_keeps_its_work(number, trial, running_prefect):
    with trial.started() as driver:
        wait_until(lambda: len(trial.calls()) > IMAGES / 2)
        os.killpg(driver.pid, number)
        output, _ = driver.communicate(timeout=30)
    assert (driver.returncode, "Traceback" in output) == (130, False), output
    trial.check_nothing_is_left()
    assert [run.state for run in list_runs(trial.store)] == ["interrupted"]
    check_a_rerun_does_only_the_rest(trial)


def test_ctrl_c_ends_a_run_that_waits_in_c_code(tmp_path, s3, s3_proxy):
    trial = Trial(tmp_path, write_dataset(tmp_path / "data", 1), store=s3)
    s3_proxy.up = False
    with trial.started() as driver:
        wait_until(lambda: s3_proxy.dropped)
        os.killpg(driver.pid, signal.SIGINT)
        assert driver.communicate(timeout=30)[0] == ""
    assert driver.returncode == 130


def test_a_killed_driver_takes_even_stuck_workers_with_it(trial):
    write_dataset(trial.data, [IMAGES - 1], shape=(faulty_model.HOLD_THE_GIL, 64))
    with trial.started() as driver:
        wait_until(lambda: trial.stored("predict") >= IMAGES / 3)
        listening = {
            connection.laddr.ip
            for process in [psutil.Process(driver.pid), *trial.helpers()]
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        }
        assert listening == {"127.0.0.1"}
        wait_until(lambda: (trial.folder / "calls.stuck").exists())
    trial.check_nothing_is_left()
    trial.environment["MISBEHAVE"] = ""
    check_a_rerun_does_only_the_rest(trial)


def test_killed_workers_are_replaced(trial, running_prefect):
    with trial.started() as driver:
        for calls, with_their_parent in ((IMAGES / 3, False), (IMAGES * 2 / 3, True)):
            wait_until(lambda calls=calls: len(trial.calls()) > calls)
            trial.kill_workers(with_their_parent=with_their_parent)
        output, _ = driver.communicate(timeout=120)
    assert (driver.returncode, "Traceback" in output) == (0, False), output
    trial.check_nothing_is_left()
    check_a_rerun_does_only_the_rest(trial)


def test_a_model_run_in_the_commands_own_process_leaves_nothing(trial):
    image, method = trial.data / "images/0000.png", trial.methods[0]
    saliency("detect", image, "-m", method, "--out", trial.out, env=trial.environment)
    trial.check_nothing_is_left()


def test_a_script_without_a_main_guard_runs_twice(trial):
    script = trial.folder / "script.py"
    script.write_text(
        "import flows\n"
        "for light in (1, 2):\n"
        "    result = flows.run('data', methods='ft', light=light, limit=3, progress=False)\n"
        "    print(len(result.scores))\n"
    )
    done = subprocess.run(
        [sys.executable, script],
        cwd=trial.folder,
        env=os.environ | trial.environment,
        capture_output=True,
        text=True,
        timeout=200,
    )
    assert (done.stdout, done.stderr, done.returncode) == ("3\n3\n", "", 0)
    trial.check_nothing_is_left()
