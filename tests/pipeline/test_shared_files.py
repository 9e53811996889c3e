"""What a run writes can be shared: it holds no password, signature or key."""

import io
import shutil
from pathlib import Path

import pandas
import pytest

from flows import open_run
from flows.cli.app import exit_status
from flows.errors import BadSettings
from flows.settings import dump_job, load_job, make_job
from storage.folder import Folder
from tests.jobs import run_directly, write_dataset
from tests.servers import web_server

MODEL = "def predict(image, api_key):\n    return image[..., len(api_key) % 3]\n"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))


def secrets_in(folder):
    """The names of the files that hold one, or have one in their name."""
    found = []
    for entry in Folder(folder).list():
        content = Folder(folder).read(entry.name)
        if entry.name.endswith(".parquet"):
            content = pandas.read_parquet(io.BytesIO(content)).to_csv().encode()
        found += [entry.name] * (b"HUSH" in entry.name.encode() + content)
    return found


def test_a_run_of_signed_links_holds_no_secret_and_still_reruns(tmp_path, monkeypatch):
    write_dataset("data", 2)
    Path("mine.py").write_text(MODEL)
    with web_server(tmp_path / "data") as url:
        rows = [f"{url}/images/000{n}.png?sig=HUSH,{url}/masks/000{n}.png?sig=HUSH" for n in "019"]
        Path("data/set.csv").write_text("\n".join(["image,mask", *rows]))
        manifest = url.replace("://", "://me:HUSH@") + "/set.csv?token=HUSH"
        job = {"methods": "mine.py:predict:api_key=HUSH", "save_maps": True, "report": True}
        first = run_directly(manifest, **job)
        assert (first.details["images"], first.details["failed"]) == (3, 1)
        assert exit_status(["export", "runs/set", "-w", "overlays", "--out", "runs/cut"]) == 3
        assert len(list(Path("runs/cut").rglob("000?.*"))) == 2
        assert secrets_in("runs") == []

        with pytest.raises(BadSettings, match="set SALIENCY_API_KEY"):
            run_directly("runs/set/job.toml")
        monkeypatch.setenv("SALIENCY_API_KEY", "HUSH")
        assert run_directly("runs/set/job.toml").details["scores"] == first.details["scores"]

    shutil.rmtree("state")  # as for someone who was sent the folder
    with pytest.raises(BadSettings, match=r"images: a password, key or signature was left out"):
        run_directly("runs/set/job.toml")
    assert open_run("runs/set").map("0000").shape == (48, 64)


def test_the_error_in_a_runs_record_holds_no_secret(monkeypatch):
    def fail(_):
        raise RuntimeError("no answer from https://me:HUSH@example.org/a?sig=HUSH")

    monkeypatch.setattr("flows.commands.job_run.JobRun.compute", fail)
    with pytest.raises(RuntimeError):
        run_directly(write_dataset("data", 1), methods="ft")
    (record,) = Path("runs/data/store/runs").glob("*.json")
    assert "no answer from https://example.org/a" in record.read_text()
    assert secrets_in("runs") == []


def test_a_key_in_a_slurm_prologue_is_left_out_and_asked_for():
    lines = ["module load python", "export MY_TOKEN=$MY_TOKEN", "export HF_TOKEN='HUSH x' A=1"]
    written = dump_job(make_job("data", slurm={"prologue": lines}))
    assert "HUSH" not in written
    Path("job.toml").write_text(written)
    with pytest.raises(BadSettings, match=r"prologue: .* left out of 'export HF_TOKEN=\*\*\* A=1'"):
        load_job("job.toml")
    Path("job.toml").write_text("'HUSH x'".join(written.rsplit("***", 1)))
    assert load_job("job.toml").slurm.prologue == lines
