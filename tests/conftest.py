import os
import signal
import uuid

import pytest

from tests import servers

# A shell's background jobs ignore Ctrl-C, and so would every process that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
# No test reports to the server that the developer's own Prefect profile names.
os.environ["PREFECT_PROFILES_PATH"] = os.devnull


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(scope="session")
def s3_endpoint(tmp_path_factory):
    with servers.seaweedfs(tmp_path_factory.mktemp("s3")) as endpoint:
        yield endpoint


@pytest.fixture
def s3(s3_endpoint, monkeypatch):
    """A fresh s3://bucket/prefix, with the environment set for this process and its children."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    for name, value in servers.s3_environment(s3_endpoint).items():
        monkeypatch.setenv(name, value)
    return f"s3://{servers.BUCKET}/{uuid.uuid4().hex}"


@pytest.fixture
def s3_proxy(s3, s3_endpoint, monkeypatch):
    """A `servers.Proxy` through which all requests to `s3` go."""
    with servers.Proxy(s3_endpoint) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", proxy.url)
        yield proxy


@pytest.fixture(params=["disk", "s3"])
def location(request, tmp_path):
    """An empty place for files: the test runs once on the disk and once on S3."""
    return request.getfixturevalue("s3") if request.param == "s3" else str(tmp_path / "place")
