"""A credential among a method's parameters reaches the model, and nothing that people share."""

import traceback
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from flows import open_run
from flows.cli.app import exit_status
from flows.errors import BadSettings
from flows.settings import dump_job, make_job
from saliency_tasks import detect
from tests.jobs import run_directly, write_dataset

MODEL = """
from urllib.parse import quote

def predict(image, api_key, plane=0):
    assert len(api_key) == 9
    if len(image) == 30:
        raise PermissionError(f"{api_key} is refused at /v1?x={quote(api_key)}")
    return image[..., plane]

class Net:
    def __init__(self, api_key):
        raise KeyError(api_key)
"""
PIXELS = np.zeros((30, 8, 3), np.uint8)


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("mine.py").write_text(MODEL)


def test_no_file_of_a_run_holds_one_and_the_environment_supplies_it_again(monkeypatch, capsys):
    write_dataset("data", 2)
    write_dataset("data", [2], shape=(30, 40))
    method = "mine.py:predict:api_key=HUSH HUSH,plane=1"
    result = run_directly("data", methods=method, out="out", save_maps=True, report=True)
    assert list(result.summary.method) == ["predict-plane=1"]
    assert "*** is refused at /v1?x=***" in result.failures.reason.item()
    assert exit_status(["plan", "data", "-m", method, "--out", "other"]) == 0
    assert exit_status(["export", "out", "-w", "masks"]) == 3
    assert exit_status(["report", "out"]) == exit_status(["status", "out"]) == 0
    assert "HUSH" not in "".join(capsys.readouterr())
    for path in filter(Path.is_file, Path("out").rglob("*")):
        is_table = path.suffix == ".parquet"
        content = pd.read_parquet(path).to_csv().encode() if is_table else path.read_bytes()
        assert b"HUSH" not in bytes(path) + content, path

    assert open_run("out").map("0000").any()
    with pytest.raises(BadSettings, match="set SALIENCY_API_KEY"):
        run_directly("out/job.toml")
    monkeypatch.setenv("SALIENCY_API_KEY", "HUSH HUSH")
    assert run_directly("out/job.toml").details["reused"]["predict"] == 2


@pytest.mark.parametrize(
    "method",
    [
        *(f"mine.py:{name}=HUSH" for name in ("key", "api-key", "apiKey", "hf_token", "PASSWORD")),
        *(f"mine.py:{name}=HUSH" for name in ("client_secret", "auth", "db_pass", "sig")),
        "mine.py:server=https://me:HUSH@host/model",
        "mine.py:server=https://host/model?code=HUSH",
        'mine.py:headers={"X-Api-Key": "HUSH"}',
        "mine.py:header=Bearer HUSH",
        "mean:of=ft+mine.py:predict:token=HUSH",
        {"method": "mine.py", "options": {"logins": [{"password": "HUSH"}]}},
    ],
    ids=str,
)
def test_the_forms_of_a_credential(method):
    job = make_job("data", methods=[method])
    assert "HUSH" in str(job.methods[0].params)
    assert "HUSH" not in dump_job(job) + repr(job)


def test_ordinary_parameters_are_shown():
    method = "mine.py:author=me,class_token=true,key_size=3,max_tokens=9,passes=2,sigma=1"
    (spec,) = make_job("data", methods=method).methods
    assert spec.name == "predict-" + method.partition(":")[2].replace(",", "-")
    assert spec.shared_params == spec.params


def refuse(image, token):
    raise ValueError(f"{token} has expired")


KEY = "HUSH"  # a traceback quotes the lines that it passes through


@pytest.mark.parametrize(
    "method",
    [
        f"mine.py:Net:api_key={KEY}",
        f"mine.py:predict:api_key={KEY},api_key={KEY}",
        f"mean:of=mine.py:predict:api_key={KEY}",
        f"mine.py:predict,api_key={KEY}",
        partial(refuse, token=KEY),
    ],
)
def test_no_error_quotes_one(method):
    with pytest.raises(ValueError) as caught:
        detect(PIXELS, method)
    assert KEY not in "".join(traceback.format_exception(caught.value))
