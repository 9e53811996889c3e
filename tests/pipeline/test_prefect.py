"""What the flows assume of Prefect, and runs whose server is not as it should be."""

import asyncio
import re
import socket
import threading
import warnings

import httpx
import pytest

import flows
from flows.errors import BadSettings, RunFailed
from flows.orchestration.client import call_in_flow
from flows.orchestration.flow import step
from flows.orchestration.server import listen, prefect_server
from tests.clusters import ROOT
from tests.jobs import write_dataset
from tests.servers import free_ports


def settings(**values):
    from prefect.settings import temporary_settings

    return temporary_settings({name.replace("__", "."): value for name, value in values.items()})


def search(url, what, **filters):
    return httpx.post(f"{url}/{what}/filter", json=filters, trust_env=False).json()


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


def test_a_failure_is_recorded_once_and_leaves_no_file(prefect_url, tmp_path):
    attempts = []

    def fail():
        attempts.append(1)
        raise RunFailed("no luck")

    users = settings(
        results__local_storage_path=tmp_path, flows__default_retries=1, tasks__default_retries=1
    )
    with users, pytest.raises(RunFailed, match=r"^no luck$"):
        call_in_flow(prefect_url, "failing", "{odd} name", lambda: step("fail", fail))
    [run] = search(prefect_url, "flow_runs", flows={"name": {"any_": ["failing"]}})
    assert (run["name"], run["state"]["type"]) == ("{odd} name", "FAILED")
    assert run["state"]["message"] == "RunFailed: no luck"
    assert (attempts, list(tmp_path.iterdir())) == ([1], [])


def test_the_log_arrives_from_inside_an_event_loop_as_in_a_notebook(prefect_url):
    async def cell():
        return call_in_flow(prefect_url, "notebook", "cell", lambda: step("add", lambda: 1 + 1))

    with warnings.catch_warnings(record=True, category=RuntimeWarning, action="always") as warned:
        assert asyncio.run(cell()) == 2
    assert not [warning for warning in warned if "never awaited" in str(warning.message)]
    [run] = search(prefect_url, "flow_runs", flows={"name": {"any_": ["notebook"]}})
    log = search(prefect_url, "logs", logs={"flow_run_id": {"any_": [run["id"]]}})
    assert log[-1]["message"].startswith("Finished in state Completed")


def test_a_proxy_a_wrong_password_and_a_lost_server(monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "name:right")
    monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{free_ports(1)[0]}")
    monkeypatch.setenv("no_proxy", "elsewhere.invalid")
    with prefect_server() as server:
        url = server.url()
        with settings(api__auth_string="name:wrong"), pytest.raises(RunFailed, match="401 Unauth"):
            call_in_flow(url, "guarded", "run", lambda: 1)
        with settings(api__auth_string="name:right", client__max_retries=0):
            assert call_in_flow(url, "guarded", "run", lambda: 1) == 1
            monkeypatch.setattr("flows.orchestration.client.SENDING_SECONDS", 0)
            with pytest.raises(RunFailed, match=r"^lost Prefect's server \(.+\): run again$"):
                call_in_flow(url, "guarded", "run", server.close)


def test_an_unpicklable_callable_is_refused_before_anything_starts(tmp_path, monkeypatch):
    monkeypatch.setattr("flows.children.spawn", lambda *_, **__: pytest.fail("a process started"))
    held = threading.local()

    def predict(image):
        return held and image[..., 0]

    with pytest.raises(BadSettings, match="predict cannot be sent to workers"):
        flows.run(write_dataset(tmp_path / "data", 1), methods=predict, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()
