"""Every command of the two guides, as it is written, on a few tiny pictures."""

import io
import os
import re
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import distributed
import numpy as np
import pytest
from PIL import Image

from flows import open_run
from flows.cli.app import exit_status
from flows.commands import job_run
from flows.engine.workers import Threads
from storage.decoding import encode_jpeg
from storage.folder import Folder
from tests.clusters import ROOT, background, make_tls
from tests.jobs import SALIENCY, picture, summary_of, write_dataset
from tests.science.test_onnx_models import save_network

NET = """
import torch

class Net(torch.nn.Conv2d):
    def __init__(self):
        super().__init__(3, 1, 1)

    def forward(self, x):
        return super().forward(x)
"""


class Guide:
    """Gives out a page's blocks in order, so that none can be passed over."""

    def __init__(self, page):
        self.blocks = re.findall(r"^```(\w+)\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)

    def take(self, language):
        found, text = self.blocks.pop(0)
        assert found == language, text
        return text

    def save_job(self):
        text = self.take("toml")
        Path(re.match(r"# (\S+)", text)[1]).write_text(text)

    def commands(self):
        lines = os.path.expandvars(self.take("sh")).replace("\\\n", "").splitlines()
        assert all(line.startswith("saliency ") for line in lines)
        return [shlex.split(line)[1:] for line in lines]

    def run(self, status=0):
        for arguments in self.commands():
            assert exit_status(arguments) == status, arguments


@pytest.fixture(autouse=True)
def at_home(tmp_path, monkeypatch, running_prefect):
    """Threads stand in for local workers, which are slow to start."""
    monkeypatch.chdir(tmp_path)
    chosen = job_run.workers_for
    monkeypatch.setattr(
        job_run,
        "workers_for",
        lambda job, *rest: chosen(job, *rest) if job.scheduler else Threads(),
    )


def test_from_a_network_to_a_paper(capsys, monkeypatch):
    guide = Guide("docs/guide-research.md")
    write_dataset("data/birds", [0, 1])
    write_dataset("data/ECSSD", [2, 3])
    shutil.copytree("data/ECSSD/masks", "published/HS/ECSSD")
    save_network([[1, 1, 1]])
    shutil.copy("net.onnx", "u2net.onnx")
    guide.run()
    (onnx_scores,) = summary_of("runs/onnx")["scores"]
    assert onnx_scores["method"] == "Ours" and onnx_scores["max_f"] > 0.9

    torch = pytest.importorskip("torch")
    Path("net.py").write_text(NET)
    torch.save({"weight": torch.ones(1, 3, 1, 1), "bias": torch.zeros(1)}, "best.pth")
    guide.run()
    assert open_run("runs/first").summary.mae[0] == pytest.approx(onnx_scores["mae"], abs=1e-3)
    guide.save_job()
    guide.run()
    assert summary_of("runs/paper")["reused"]["Net"] == 2

    Path("net.py").write_text(NET.replace("return ", "return -"))
    capsys.readouterr()
    guide.run()
    planned, _, compared = re.split("The store would grow|Report: ", capsys.readouterr().out)
    assert set(re.findall(r"^\S+ \((\S+)\)", planned, re.M)) == {"Ours"}
    assert summary_of("runs/edited")["computed"]["evaluate"] == 4 * 3
    assert "Ours on ECSSD at light 1: 2 images paired" in compared and "worse" in compared
    assert "neural on birds at light 0.25, 1, 1.5: no score has changed" in compared

    # Drawing is slow, and has tests of its own.
    monkeypatch.setattr("flows.report.paper.draw_chart", lambda chart: {"pdf": b""})
    guide.run()
    paper = Path("runs/edited/paper")
    rows = re.findall(r"^    (\S+) & ", (paper / "main.tex").read_text(), re.M)
    assert rows == ["Method", "HS", "U2-Net", "Ours"]
    named = ["comparison.pdf", "birds-light-gain.tex", "birds-light-gain.pdf", "differences.csv"]
    assert all((paper / name).exists() for name in named)
    assert not guide.blocks


def test_from_a_catalogue_to_nightly_pictures(request, monkeypatch, prefect_http, capsys):
    guide = Guide("docs/guide-catalogue.md")
    catalogue = guide.take("csv")
    photos = {"photos/lamp.jpg": picture(0)[0], "photos/kettle.jpg": np.full((48, 64, 3), 99, "u1")}
    files = {name: encode_jpeg(photo, 95) for name, photo in photos.items()}
    for name, content in files.items():
        Folder(".").write(name, content)
    Path("catalogue.csv").write_text(catalogue + "00419,Vase,photos/lost.jpg\n")
    guide.run(status=3)
    exports = Path("runs/trial/exports")
    assert Image.open(exports / "cutouts/neural/1/00417.png").mode == "RGBA"
    assert Image.open(exports / "thumbnails/neural/400x400/1/00417.jpg").size == (400, 400)
    capsys.readouterr()
    guide.run()
    assert "photos/lost.jpg" in capsys.readouterr().out
    exec(guide.take("python"), found := {})
    assert list(found["joined"].found[:2]) == [True, False]
    assert list(found["to_check"].sku) == ["00418", "00419"]

    request.getfixturevalue("s3")
    shop = Folder("s3://shop")
    for name, content in (files | {"catalogue.csv": catalogue.encode()}).items():
        shop.write(name, content)
    guide.save_job()
    guide.run()
    wide = shop / "pictures/exports/thumbnails/neural/1280x720/1"
    assert Image.open(io.BytesIO(wide.read("00417.webp"))).size == (1280, 720)

    (serve,) = guide.commands()
    with background(*SALIENCY, *serve, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.readline() + process.stdout.readline()
        deployment = prefect_http.get(f"/deployments/{said.strip().rpartition('/')[2]}").json()
        assert deployment["schedules"][0]["schedule"]["timezone"] == "Europe/Paris"
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0

    shop.write("photos/vase.jpg", encode_jpeg(picture(1)[0], 95))
    shop.write(
        "catalogue.csv", catalogue.replace("00418", "00419").replace("kettle", "vase").encode()
    )
    with cluster(make_tls(Path("tls"))) as running:
        monkeypatch.setenv("SCHEDULER", running.scheduler_address)
        guide.run()
    assert summary_of(shop.url + "/pictures")["computed"]["neural"] == 1
    assert sorted(entry.name for entry in wide.list()) == ["00417.webp", "00419.webp"]
    assert not guide.blocks


def cluster(tls):
    """In this process, on loopback."""
    roles = "scheduler", "worker", "client"
    files = {f"tls_{role}_cert": f"{tls}/{role}.pem" for role in roles}
    files |= {f"tls_{role}_key": f"{tls}/{role}.key" for role in roles}
    security = distributed.Security(require_encryption=True, tls_ca_file=f"{tls}/ca.pem", **files)
    return distributed.LocalCluster(
        n_workers=1,
        processes=False,
        host="127.0.0.1",
        protocol="tls",
        security=security,
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
    )
