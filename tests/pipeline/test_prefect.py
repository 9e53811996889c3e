"""What the flows assume of Prefect, and runs whose server is not as it should be."""

import asyncio
import gc
import re
import socket
import subprocess
import sys
import threading
import warnings

import pytest
import tomli_w

import flows
from flows.engine.workers import Threads
from flows.errors import BadSettings, RunFailed
from flows.orchestration import artifacts
from flows.orchestration.client import call_in_flow
from flows.orchestration.flow import step
from flows.orchestration.server import listen, prefect_server
from tests.clusters import ROOT, eventually
from tests.jobs import run_directly, saliency, summary_of, write_dataset
from tests.servers import Proxy, free_ports

USERS_FLOW = """
import prefect, flows

@prefect.flow
def nightly():
    flows.run("data", methods="centre", workers=1, out="out", progress=False)
    runs = prefect.get_client(sync_client=True).read_flow_runs()
    assert [run.name for run in runs if run.parent_task_run_id] == ["out"]

nightly()
"""


def settings(**values):
    from prefect.settings import temporary_settings

    return temporary_settings({name.replace("__", "."): value for name, value in values.items()})


def search(http, what, **filters):
    return http.post(f"/{what}/filter", json=filters).raise_for_status().json()


def test_every_setting_that_is_named_exists():
    from prefect.settings import Settings
    from prefect.settings.legacy import _get_valid_setting_names

    files = [*ROOT.glob("flows/**/*.py"), *ROOT.glob("deploy/**/*.yaml"), *ROOT.glob("docs/*.md")]
    text = "".join(file.read_text() for file in [*files, ROOT / "deploy/Dockerfile"])
    named = set(re.findall(r"\bPREFECT_\w+", text)) - {"PREFECT_PASSWORD"}
    assert len(named) > 10
    assert not named - _get_valid_setting_names(Settings)


def test_answers_are_sent_without_delay():
    with listen() as listener, socket.create_connection(listener.getsockname()):
        connection, _ = listener.accept()
        with connection:
            assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)


def test_a_failure_is_recorded_once_and_leaves_no_file(prefect_api, prefect_http, tmp_path):
    attempts = []

    def fail():
        attempts.append(1)
        raise RunFailed("no luck")

    users = settings(
        results__local_storage_path=tmp_path, flows__default_retries=1, tasks__default_retries=1
    )
    with users, pytest.raises(RunFailed, match=r"^no luck$"):
        call_in_flow(prefect_api, "failing", "{odd} name", lambda: step("fail", fail))
    [run] = search(prefect_http, "flow_runs", flows={"name": {"any_": ["failing"]}})
    assert (run["name"], run["state"]["type"]) == ("{odd} name", "FAILED")
    assert run["state"]["message"] == "RunFailed: no luck"
    assert (attempts, list(tmp_path.iterdir())) == ([1], [])


def test_the_log_arrives_from_inside_an_event_loop_as_in_a_notebook(prefect_api, prefect_http):
    async def cell():
        return call_in_flow(prefect_api, "notebook", "cell", lambda: step("add", lambda: 1 + 1))

    with warnings.catch_warnings(record=True, category=RuntimeWarning, action="always") as warned:
        assert asyncio.run(cell()) == 2
    assert not [warning for warning in warned if "never awaited" in str(warning.message)]
    [run] = search(prefect_http, "flow_runs", flows={"name": {"any_": ["notebook"]}})
    log = search(prefect_http, "logs", logs={"flow_run_id": {"any_": [run["id"]]}})
    assert log[-1]["message"].startswith("Finished in state Completed")


def test_a_proxy_a_wrong_password_and_a_lost_server(monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("no_proxy", "elsewhere.invalid")
    with prefect_server() as server:
        api, notes = server.api(), []
        with pytest.raises(RunFailed, match="401 Unauth"):
            call_in_flow(api._replace(password="name:wrong"), "guarded", "run", lambda: 1)
        with settings(client__max_retries=0):
            assert call_in_flow(api, "guarded", "run", lambda: 1) == 1
            monkeypatch.setattr("flows.orchestration.client.SENDING_SECONDS", 0)

            def lose_it():
                server.close()
                return step("add", lambda: 1 + 1)

            assert call_in_flow(api, "guarded", "run", lose_it, notes.append) == 2
    assert notes[0].startswith("Prefect's server did not record the end of the run")


def test_failed_progress_updates_do_not_end_a_run(prefect_api, monkeypatch):
    monkeypatch.setattr(artifacts, "UPDATE_SECONDS", 0.05)
    monkeypatch.setattr("flows.orchestration.client.SENDING_SECONDS", 0)  # no WebSocket passes

    def work():
        progress = artifacts.FlowProgress()
        progress.begin("Computing", 2, "images")
        eventually(lambda: progress.advance(1) or proxy.refused)
        proxy.refusal = None
        eventually(
            lambda: any(
                method == "PATCH" and "artifacts" in path for method, path in proxy.requests
            )
        )
        progress.end()
        return "done"

    with Proxy(prefect_api.url) as proxy, settings(client__max_retries=0):
        proxy.refusal = "/artifacts", 504
        api = prefect_api._replace(url=f"{proxy.url}/api")
        assert call_in_flow(api, "patient", "run", work) == "done"


def test_no_secret_of_a_link_reaches_the_server(prefect_api, prefect_http):
    link = "https://me:HUSH@pictures.invalid/a.png?sig=HUSH"

    def fail():
        artifacts.FlowProgress().note(f"Waiting for {link}")
        raise RunFailed("no luck") from OSError(f"cannot read {link}")

    with pytest.raises(RunFailed):
        call_in_flow(prefect_api, "discreet", "run", lambda: step("fail", fail))
    [run] = search(prefect_http, "flow_runs", flows={"name": {"any_": ["discreet"]}})
    log = str(search(prefect_http, "logs", logs={"flow_run_id": {"any_": [run["id"]]}}))
    assert "Waiting for https://pictures.invalid/a.png" in log
    assert "cannot read https://pictures.invalid/a.png" in log
    assert "HUSH" not in log + str(run)


def test_a_run_goes_to_the_server_in_the_users_profile(prefect_api, prefect_http, tmp_path):
    profiles = {"active": "work", "profiles": {"work": prefect_api.environment()}}
    (tmp_path / "profiles.toml").write_text(tomli_w.dumps(profiles))
    arguments = [write_dataset(tmp_path / "data", 1), "-m", "centre", "--workers=1"]
    env = {"PREFECT_PROFILES_PATH": str(tmp_path / "profiles.toml")}
    saliency("run", *arguments, "--out", tmp_path / "profiled", env=env)
    [run] = search(prefect_http, "flow_runs", flow_runs={"name": {"any_": ["profiled"]}})
    assert run["state"]["type"] == "COMPLETED"


def test_a_run_is_a_subflow_of_a_users_flow_that_has_no_server(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_REGISTER_BLOCKS_ON_START", "false")  # which takes seconds
    monkeypatch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "200")  # on a busy host
    write_dataset(tmp_path / "data", 2)
    subprocess.run([sys.executable, "-c", USERS_FLOW], cwd=tmp_path, check=True, timeout=300)
    assert summary_of(tmp_path / "out")["computed"]["centre"] == 2


def test_only_an_unchanged_rerun_with_no_server_of_the_users_is_no_flow(tmp_path, monkeypatch):
    class Flow(Exception):
        pass

    def call_in_flow(*_):
        raise Flow

    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setattr("flows.orchestration.client.call_in_flow", call_in_flow)
    monkeypatch.setattr("flows.orchestration.server.PrefectServer.api", lambda _: None)
    monkeypatch.setattr("flows.commands.job_run.workers_for", lambda *_: Threads(1))
    job = {"images": write_dataset(tmp_path / "data", 2), "methods": "ft", "out": tmp_path / "out"}
    first = run_directly(**job)
    assert flows.run(**job).details["scores"] == first.details["scores"]
    assert (tmp_path / "out/report.html").exists()
    with pytest.raises(Flow):
        flows.run(**job, save_maps=True)
    with monkeypatch.context() as patch, pytest.raises(Flow):
        patch.setenv("PREFECT_API_URL", "http://127.0.0.1:1/api")  # never contacted
        flows.run(**job)
    write_dataset(tmp_path / "data", [2])
    with pytest.raises(Flow):
        flows.run(**job)


@pytest.mark.parametrize("threshold", [0, 500, 10**6])
def test_a_run_leaves_the_callers_garbage_collector_as_it_was(threshold, tmp_path, request):
    usual = gc.get_threshold()
    request.addfinalizer(lambda: gc.set_threshold(*usual))
    gc.set_threshold(threshold)
    with pytest.raises(ValueError):
        flows.run(tmp_path / "missing")
    assert gc.get_threshold() == (threshold, *usual[1:])


def test_an_unpicklable_callable_is_refused_before_anything_starts(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "flows.clusters.children.spawn", lambda *_, **__: pytest.fail("a process started")
    )
    held = threading.local()

    def predict(image):
        return held and image[..., 0]

    with pytest.raises(BadSettings, match="predict cannot be sent to workers"):
        flows.run(write_dataset(tmp_path / "data", 1), methods=predict, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
