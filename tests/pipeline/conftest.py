import pytest

from flows.orchestration.server import prefect_server


@pytest.fixture(scope="session")
def prefect_url():
    with prefect_server() as server:
        yield server.url()


@pytest.fixture
def running_prefect(prefect_url, monkeypatch):
    """Runs use one shared server, which spares each of them the start of its own."""
    monkeypatch.setenv("PREFECT_API_URL", prefect_url)
    return prefect_url
