"""`saliency fit`, as a command."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from flows.cli.app import exit_status
from saliency_tasks import detect
from storage.decoding import encode_png
from storage.folder import Folder
from tests.jobs import SALIENCY, picture, saliency, summary_of, write_dataset
from tests.networks import require_pytorch

QUICK_FUSED = ("-m", "fused", "--epochs", 1, "--workers", 1)
# The command line, with a twenty-fifth of the pixels and frequent checkpoints.
ON_SMALL_PICTURES = """
import torch
from flows.__main__ import main
from saliency_tasks.training import designs, loop
torch.set_num_threads(1)
loop.CHECKPOINT_SECONDS = 1
for schedule in designs.DESIGNS["neural"].from_backbone, designs.DESIGNS["neural"].tuning:
    schedule.sides.update(dict.fromkeys(schedule.sides, 64))
main()
"""


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write_masks(folder, count, mask_of):
    for number in range(count):
        Folder(folder).write(f"masks/{number:04d}.png", encode_png(mask_of(picture(number)[1])))


def test_a_killed_fit_resumes_and_learns_what_the_shipped_weights_get_wrong(running_prefect):
    require_pytorch()
    write_masks(write_dataset("data", 9), 9, np.invert)
    arguments = ["fit", "data", "--epochs", "80", "--workers", "1", "--out", "fit"]
    command = [sys.executable, "-c", ON_SMALL_PICTURES, *arguments]
    with subprocess.Popen(command) as first:
        while first.poll() is None and not list(Path("fit").glob("checkpoint-*.pt")):
            time.sleep(0.05)
        first.kill()
    assert not Path("fit/model.onnx").exists()

    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "resuming after" in done.stderr and "Training" in done.stderr
    assert done.stdout.endswith("fit/model.onnx\n")
    assert not list(Path("fit").glob("checkpoint-*"))
    errors = {row["method"]: row["mae"] for row in summary_of("fit")["scores"] if row["light"] == 1}
    assert errors["fitted"] < errors["shipped"] / 2
    image, mask = picture(100)
    assert detect(image, "fit/model.onnx")[mask == 0].mean() > 0.5 > detect(image)[mask == 0].mean()


def test_weights_are_never_replaced(running_prefect):
    write_dataset("birds/train", 5)
    write_dataset("cars/train", range(5, 10))
    saliency("fit", "birds/train", *QUICK_FUSED)
    weights = Path("runs/train/weights.npz")
    birds = weights.read_bytes()

    assert "already" in saliency("fit", "birds/train", *QUICK_FUSED).stderr
    shutil.copytree("cars/train", "birds/train", dirs_exist_ok=True)
    assert "other images" in saliency("fit", "birds/train", *QUICK_FUSED, status=2).stderr
    saliency("fit", "cars/train", *QUICK_FUSED)
    assert weights.read_bytes() == birds
    assert len(list(Path("runs").glob("*/weights.npz"))) == 2


def test_masks_with_no_object_are_refused(running_prefect):
    write_masks(write_dataset("data", 5), 5, np.zeros_like)
    assert "every mask is all black" in saliency("fit", "data", *QUICK_FUSED, status=2).stderr
    assert not list(Path("runs").rglob("weights.npz"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-m ocltp", "neural, neural-large or fused, not ocltp"),
        ("-m fused --from-backbone", "fused trains from nothing"),
        ("-m neural:depth=3", "depth"),
        ("--device cuda", "finds no GPU"),
    ],
)
def test_wrong_options_are_refused_before_anything_starts(options, message, monkeypatch, capsys):
    require_pytorch()
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    write_dataset("data", 5)
    assert exit_status(["fit", "data", *options.split()]) == 2
    assert message in capsys.readouterr().err
    assert not Path("runs").exists()


def test_without_pytorch_the_extra_is_named():
    write_dataset("data", 5)
    Path("torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    done = subprocess.run([*SALIENCY, "fit", "data"], capture_output=True, text=True)
    assert done.returncode == 2
    assert 'needs torch: in the checkout, pip install ".[train]"' in done.stderr
