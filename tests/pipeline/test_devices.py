"""Models at full size, in batches, and on a stand-in for a GPU."""

import json
import os
import subprocess
from pathlib import Path

import distributed
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

from flows import open_run
from flows.clusters import resources
from flows.clusters.slurm import _job_script
from flows.commands.console import ConsoleProgress
from flows.commands.job_run import JobRun
from flows.engine import batches
from flows.graph.stages import image_at
from flows.settings import make_job
from flows.settings.clusters import Slurm
from saliency_tasks import detect
from saliency_tasks.models.devices import gpus
from saliency_tasks.stage import Stage
from storage.decoding import encode_png
from storage.folder import Folder
from tests.clusters import DASK, NO_DASHBOARD, background
from tests.jobs import picture, run_directly, write_dataset
from tests.servers import free_ports

MODEL = """
import json, os

def note(**event):
    with open(os.environ["EVENTS"], "a") as log:
        print(json.dumps({"pid": os.getpid(), **event}), file=log)

class Net:
    batch_size = 8

    def __init__(self, device="cpu", most=99):
        self.most = most
        note(device=device, visible=os.environ.get("CUDA_VISIBLE_DEVICES"))

    def predict_batch(self, images):
        note(count=len(images))
        if len(images) > self.most:
            raise RuntimeError("CUDA out of memory")
        if any(len(image) == 30 for image in images):
            raise ValueError("too short")
        return [image.max(axis=2) for image in images]
"""


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("EVENTS", str(tmp_path / "events.log"))
    Path("mine.py").write_text(MODEL)
    write_dataset("data", 24)


@pytest.fixture
def two_gpus(tmp_path, monkeypatch):
    (program := tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho GPU-a; echo GPU-b")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)


def events(key):
    lines = Path("events.log").read_text().splitlines()
    return [event for event in map(json.loads, lines) if key in event]


def run_on_own_workers(**settings):
    with JobRun(make_job("data", **settings)) as job_run:
        job_run.warm_up()
        job_run.run(with_report=False)
    return open_run(job_run.job.out)


def test_a_model_sees_the_whole_image_unless_told_otherwise():
    mask = np.zeros((600, 1100), np.uint8)
    mask[::16] = 255
    for name, pixels in (("images", np.dstack([mask] * 3)), ("masks", mask)):
        Folder("thin").write(f"{name}/a.png", encode_png(pixels))

    def red(image):
        return image[..., 0]

    whole = run_directly("thin", methods=[red, "ft"])
    assert whole.summary.weighted_f[0] > 0.999
    assert whole.details["computed"]["load"] == 2  # once whole, and once at 512 for ft
    assert run_directly("thin", methods=red, resolution=512).summary.weighted_f[0] < 0.9
    np.testing.assert_array_equal(detect(mask, red), mask / 255)
    assert detect(mask, red, resolution=100).max() < 0.5


def test_a_large_image_takes_its_lights_in_turns(monkeypatch):
    settings = {"methods": "mine.py:Net", "light": "0.2:2:0.1", "save_maps": True, "limit": 2}
    at_once = run_directly("data", **settings, out="at-once")
    monkeypatch.setattr(batches, "TURN_BYTES", 1)
    Path("events.log").unlink()
    in_turns = run_directly("data", **settings, batch_megabytes=0.052)
    assert max(event["count"] for event in events("count")) == 2
    assert_frame_equal(in_turns.scores, at_once.scores)
    assert (
        in_turns.details["computed"]["Net"] == len(list(Path("runs").glob("*/maps/N*/*/*"))) == 38
    )


def test_a_bad_image_costs_one_row_and_a_batch_too_large_is_halved_for_good():
    write_dataset("data", [99], shape=(30, 40))
    result = run_directly("data", methods="mine.py:Net:most=3", threads=1)
    assert list(result.failures.image) == ["0099.png"] and len(result.scores) == 24
    counts = [event["count"] for event in events("count")]
    assert [count for count in counts if count > 3] == [8, 4] and 2 in counts
    assert (result.map("0003", "Net-most=3") * 255 == picture(3)[0].max(axis=2)).all()


def test_a_local_gpu_gets_the_one_model_and_other_workers_feed_it(two_gpus, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "1")
    write_dataset("data", [99], shape=(30, 40))
    methods = ["mine.py:Net", "mean:of=mine.py:Net+ft"]
    result = run_on_own_workers(methods=methods, workers=2, light="0.5,1")
    result.map("0003")
    (load,) = events("device")
    assert (load["device"], load["visible"]) == ("cuda", "1") and load["pid"] != os.getpid()
    assert {event["pid"] for event in events("count")} == {load["pid"]}
    assert list(result.failures.image) == ["0099.png"]
    here = run_directly("data", methods=methods, light="0.5,1", out="here")
    assert_frame_equal(result.scores, here.scores)


def test_the_device_cpu_hides_the_gpus_from_a_model_that_looks_for_one(two_gpus):
    run_on_own_workers(methods="mine.py:Net", workers=1, device="cpu", limit=1)
    assert [(load["device"], load["visible"]) for load in events("device")] == [("cpu", "")]


def test_on_a_running_cluster_a_model_is_loaded_once_where_the_resource_is():
    (port,) = free_ports(1)
    address, quiet = f"tcp://127.0.0.1:{port}", {"stderr": subprocess.DEVNULL}
    options = "--host=127.0.0.1", *NO_DASHBOARD
    worker = *DASK, "worker", address, "--no-nanny", "--nthreads=1", *options
    settings = {"methods": "mine.py:Net", "scheduler": address, "device": "cuda"}
    with (
        background(*DASK, "scheduler", f"--port={port}", *options, **quiet),
        background(*worker, **quiet),
        distributed.Client(address, timeout=60, set_as_default=False) as client,
    ):
        client.wait_for_workers(1, 60)
        with pytest.raises(ValueError, match="no worker has one"):
            run_on_own_workers(**settings)
        with background(*worker, "--resources=GPU=1", **quiet) as device:
            client.wait_for_workers(2, 60)
            with distributed.get_task_stream(client) as stream:
                assert len(run_on_own_workers(**settings).scores) == 24
    assert [event["pid"] for event in events("device")] == [device.pid]
    assert {event["pid"] for event in events("count")} == {device.pid}
    (there,) = {task["worker"] for task in stream.data if ".device" in task["key"][0]}
    kinds = {task["key"][0].partition("-")[0] for task in stream.data if task["worker"] == there}
    assert kinds == {"trial", "probe", "Net.device"}


def test_a_missing_device_is_refused(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(ValueError, match="cuda needs a GPU"):
        JobRun(make_job("data", device="cuda"))
    with pytest.raises(ValueError, match="cuda needs a GPU"):
        detect(picture(0)[0], device="cuda")
    with pytest.raises(ValueError, match="auto, cpu or cuda"):
        detect(picture(0)[0], device="gpu")


def test_onnx_runtime_without_cuda_is_refused_or_noted(two_gpus, monkeypatch, capsys):
    monkeypatch.setattr("saliency_tasks.models.devices.onnx_has_gpu", lambda: False)
    with pytest.raises(ValueError, match="need onnxruntime-gpu"):
        JobRun(make_job("data", device="cuda"))
    assert JobRun(make_job("data"), [ConsoleProgress()]).engine.workers.offered == set()
    assert "run on the processors" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("visible", "expected"),
    [(None, ["GPU-a", "GPU-b"]), ("", []), ("-1", []), ("1, 0", ["1", "0"]), ("0,2,1", ["0"])],
)
def test_gpus_are_those_that_cuda_would_see(two_gpus, monkeypatch, visible, expected):
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert gpus() == expected


def test_memory_limits_the_workers(monkeypatch):
    monkeypatch.setattr(resources, "CPU_COUNT", 64)
    small = Stage("small", print, (image_at(512),))
    large = Stage("large", print, (image_at(None),), memory=2e9, resources={"GPU": 1})
    assert resources.fitting_workers([small], 256e9, on_gpu={}) == 64
    assert resources.fitting_workers([small], 15e9, on_gpu={}) == 20
    assert resources.fitting_workers([large], 15e9, on_gpu={}) == 4
    assert resources.fitting_workers([large], 15e9, on_gpu={"GPU": 1}) == 8
    assert resources.fitting_workers([large], 1e9, on_gpu={}) == 1


def test_a_slurm_job_asks_for_its_gpus():
    pytest.importorskip("dask_jobqueue")
    given = {"name": "n", "label": "job0", "scheduler": "tls://a:1", "key": Path(), "log": Path()}
    script = _job_script(Slurm(cores=8, gpus=2), **given)
    assert "#SBATCH --gres=gpu:2" in script and "export SALIENCY_GPUS=2" in script
    with pytest.raises(ValueError, match="raise the cores"):
        Slurm(gpus=2)
