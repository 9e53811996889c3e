import httpx
import pytest

from flows.orchestration.server import prefect_server


@pytest.fixture(scope="session")
def prefect_api():
    with prefect_server() as server:
        yield server.api()


@pytest.fixture(scope="session")
def prefect_http(prefect_api):
    """A client that has the shared server's password."""
    auth = tuple(prefect_api.password.split(":"))
    with httpx.Client(base_url=prefect_api.url, auth=auth, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def running_prefect(prefect_api, monkeypatch):
    """Runs use one shared server, which spares each of them the start of its own."""
    for name, value in prefect_api.environment().items():
        monkeypatch.setenv(name, value)
