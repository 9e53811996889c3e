"""`saliency serve`, with its own Prefect server and a real schedule."""

import json
import re
import signal
import subprocess
from contextlib import closing, contextmanager
from types import SimpleNamespace

import httpx
import psutil
import pytest
import tomli_w
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from flows.cli.app import exit_status
from flows.orchestration.server import OwnServer, listen
from tests.clusters import (
    HELD_MODEL,
    background,
    check_hidden,
    eventually,
    have_ended,
    knock_everywhere,
)
from tests.jobs import SALIENCY, saliency, write_dataset
from tests.servers import free_ports, web_server

EVERY_FOUR_SECONDS, YEARLY = "* * * * * */4", "0 0 29 2 *"


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("SIGNALS", str(tmp_path))
    write_dataset(tmp_path / "data", 4)
    (tmp_path / "model.py").write_text(HELD_MODEL)
    job = 'images = "data"\nout = "out"\nworkers = 1\nmethods = ["model.py:predict"]\n'
    (tmp_path / "job.toml").write_text(job)
    return tmp_path


@contextmanager
def serving(home, cron, *arguments, job=None, users_password=None):
    command = [*SALIENCY, "serve", job or home / "job.toml", "--cron", cron, *arguments]
    command += [] if users_password else ["--port", 0]
    (temporary := home / "tmp").mkdir(exist_ok=True)
    options = {"env": {"TMPDIR": temporary}, "stdout": subprocess.PIPE, "text": True}
    with background(*command, **options) as process:
        said = process.stdout.readline() + process.stdout.readline()
        url, deployment = re.search(r"UI: (http://127.0.0.1:\d+)/\S+/([\w-]+)", said).groups()
        password = (
            users_password or next(home.glob("state/saliency/*/password")).read_text().strip()
        )
        auth = tuple(password.split(":"))
        with httpx.Client(base_url=f"{url}/api", auth=auth, timeout=60, trust_env=False) as api:

            def post(path, **body):
                def attempt():
                    """503 is a busy database, at which Prefect's own client tries again too."""
                    return (answer := api.post(path, json=body)).status_code != 503 and answer

                return eventually(attempt).raise_for_status().json()

            def runs(state):
                having = {"state": {"type": {"any_": [state]}}}
                return post("/flow_runs/filter", flow_runs=having, sort="START_TIME_ASC")

            yield SimpleNamespace(
                process=process,
                url=url,
                api=api,
                post=post,
                runs=runs,
                deployment=deployment,
                password=password,
                said=said,
            )
    assert not list(temporary.iterdir())


def held_worker(home):
    file = eventually(lambda: next(home.glob("held-*"), None))
    return psutil.Process(int(file.name.removeprefix("held-")))


def release(home):
    for file in [home / "hold", *home.glob("held-*")]:
        file.unlink()


def test_a_schedule_computes_only_new_images_and_never_overlaps(home):
    (home / "hold").touch()
    with serving(home, EVERY_FOUR_SECONDS, "--export", "thumbnails", "--size", "8x6") as serve:
        held_worker(home)
        write_dataset(home / "data", range(4, 7))  # the first run has listed its files by now
        with (home / "job.toml").open("a") as job:
            job.write("save_maps = true\n")
        skipped = eventually(lambda: serve.runs("CANCELLED"))
        assert skipped[0]["state"]["message"] == "Deployment concurrency limit reached."
        assert len(serve.runs("RUNNING")) == 1
        release(home)
        first, second, *_ = eventually(lambda: len(done := serve.runs("COMPLETED")) > 1 and done)

        assert first["auto_scheduled"] and second["auto_scheduled"]
        assert first["end_time"] <= second["start_time"]
        for run, images, computed in [(first, 4, 4), (second, 7, 3)]:
            wanted = {"flow_run_id": {"any_": [run["id"]]}, "type": {"any_": ["table"]}}
            [table] = serve.post("/artifacts/filter", artifacts=wanted)
            assert re.search(rf"\bpredict {computed}\b", table["description"])
            assert json.loads(table["data"])[0]["scored"] == f"{images}/{images}"
        assert len(list((home / "out/maps").rglob("*.png"))) == 7  # the edited job file counted
        assert len(list(home.glob("out/exports/thumbnails/*/8x6/1/*.jpg"))) == 7

        family = serve.process.children(recursive=True)
        serve.process.send_signal(signal.SIGINT)
        assert serve.process.wait(60) == 130
        eventually(lambda: have_ended(family), 10)


def test_cancelled_and_killed_runs_leave_no_process_and_block_no_other(home):
    def start_run():
        (home / "hold").touch()
        run = serve.post(f"/deployments/{serve.deployment}/create_flow_run")
        return run["id"], held_worker(home)

    with serving(home, YEARLY) as serve:
        check_other_origins_are_refused(serve)
        refused = saliency("serve", home / "job.toml", "--cron", YEARLY, status=2)
        assert "another `saliency serve` is using" in refused.stderr

        run, worker = start_run()
        # The server, the run's scheduler and worker, and the runner's line to its runs.
        assert knock_everywhere(serve.process) == ["401", "certificate", "certificate", "silent"]
        check_hidden([serve.password, "PRIVATE KEY"], serve.process, home)
        serve.post(f"/flow_runs/{run}/set_state", state={"type": "CANCELLING"})
        eventually(lambda: serve.runs("CANCELLED") and have_ended([worker]), 60)
        release(home)

        run, worker = start_run()
        family = serve.process.children(recursive=True)
        assert worker in family
        serve.process.kill()
        eventually(lambda: have_ended(family), 30)
        release(home)

    with serving(home, YEARLY) as serve:
        assert [crashed["id"] for crashed in serve.runs("CRASHED")] == [run]
        start_run()
        family = serve.process.children(recursive=True)
        serve.process.terminate()
        assert serve.process.wait(60) == 0
        eventually(lambda: have_ended(family), 10)


def test_a_run_outlasts_a_restart_of_the_server_in_the_users_profile(home, monkeypatch):
    [port], password = free_ports(1), "me:mine"
    profile = {
        "PREFECT_API_URL": f"http://127.0.0.1:{port}/api",
        "PREFECT_API_AUTH_STRING": password,
    }
    (home / "profiles.toml").write_text(tomli_w.dumps({"active": "a", "profiles": {"a": profile}}))
    monkeypatch.setenv("PREFECT_PROFILES_PATH", str(home / "profiles.toml"))
    job = {"images": f"{home}/data", "out": f"{home}/out", "methods": [f"{home}/model.py:predict"]}
    (home / "job.toml").write_text(tomli_w.dumps(job | {"workers": 1}))
    (home / "hold").touch()
    (home / "database").mkdir()

    def users_server():
        server = OwnServer(listen(port), str(home / "database"), password, lasting=False)
        server.api()
        return closing(server)

    def log():
        return "".join(line["message"] for line in serve.post("/logs/filter"))

    with web_server(home) as web, users_server() as first:
        link = web.replace("://", "://me:HUSH@") + "/job.toml"
        with serving(home, YEARLY, job=link, users_password=password) as serve:
            serve.post(f"/deployments/{serve.deployment}/create_flow_run")
            held_worker(home)
            first.close()
            with users_server():
                eventually(lambda: "lease was not renewed" in log())
                release(home)
                [run] = eventually(lambda: serve.runs("COMPLETED"))
                deployment = serve.api.get(f"/deployments/{serve.deployment}").json()
                assert deployment["global_concurrency_limit"]["active_slots"] == 0
                arguments = [child.cmdline() for child in serve.process.children()]
                assert "HUSH" not in f"{run}{deployment}{log()}{serve.said}{arguments}"
                serve.process.terminate()
                assert serve.process.wait(60) == 0


def check_other_origins_are_refused(serve):
    def status(**headers):
        return serve.api.post("/flows/filter", content="{}", headers=headers).status_code

    assert status() == status(origin=serve.url) == 200
    assert status(origin="http://127.0.0.1:1") == status(origin="null") == 403
    assert status(host="page.invalid", origin="http://page.invalid") == 403
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws{serve.url[4:]}/api/events/in", origin="http://page.invalid", proxy=None)
    page = serve.api.get(serve.url, follow_redirects=True)
    assert "<title>Prefect" in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'self'")
    for process in serve.process.children(recursive=True):
        listening = [c.laddr.ip for c in process.net_connections() if c.status == "LISTEN"]
        assert set(listening) <= {"127.0.0.1"}


@pytest.mark.parametrize(
    ("line", "arguments", "message"),
    [
        ("", ["--cron", "nightly"], "'nightly' is not a cron schedule"),
        ("", ["--cron", YEARLY, "--timezone", "Paris"], "'Paris' is not a time zone"),
        ("limt = 3", ["--cron", YEARLY], "did you mean 'limit'?"),
        ('masks = "lost"', ["--cron", YEARLY], "lost"),
    ],
)
def test_mistakes_are_refused_before_anything_starts(home, line, arguments, message, capsys):
    with (home / "job.toml").open("a") as job:
        job.write(line)
    assert exit_status(["serve", str(home / "job.toml"), *arguments]) == 2
    assert message in capsys.readouterr().err
    assert not (home / "state").exists()


def test_a_damaged_database_is_named(home):
    (home / "kept").mkdir()
    (home / "kept/prefect.db").write_text("not a database" * 100)
    arguments = ["--cron", YEARLY, "--port", 0, "--state", home / "kept"]
    done = saliency("serve", home / "job.toml", *arguments, status=1, timeout=120)
    assert f"did not start on its database in {home}/kept" in done.stderr.splitlines()[-1]


def test_a_users_server_that_does_not_answer_is_named(home):
    url = f"http://127.0.0.1:{free_ports(1)[0]}/api"
    arguments = ["serve", home / "job.toml", "--cron", YEARLY]
    done = saliency(*arguments, env={"PREFECT_API_URL": url}, status=1)
    assert "check PREFECT_API_URL" in done.stderr
