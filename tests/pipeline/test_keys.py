"""Every socket of a run needs a key that other users cannot find. `test_serve` checks `serve`'s."""

import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import distributed
import httpx
import pytest
from distributed.comm.core import FatalCommClosedError

from flows.clusters.keys import new_tls_key
from flows.clusters.nodes import security_of, start_scheduler
from tests.clusters import HELD_MODEL, background, check_hidden, eventually, knock_everywhere
from tests.jobs import SALIENCY, write_dataset


def test_a_run_answers_nobody_without_its_keys(tmp_path, monkeypatch):
    monkeypatch.delenv("PREFECT_API_URL", raising=False)
    monkeypatch.chdir(tmp_path)
    write_dataset("data", 2)
    Path("model.py").write_text(HELD_MODEL)
    Path("hold").touch()
    (temporary := tmp_path / "tmp").mkdir()
    command = [*SALIENCY, "run", "data", "-m", "model.py:predict", "--workers=1", "--dashboard"]
    env = {"SIGNALS": tmp_path, "TMPDIR": temporary}
    with background(*command, env=env, stderr=subprocess.PIPE, text=True) as driver:
        said = next(line for line in driver.stderr if line.startswith("Dashboard"))
        eventually(lambda: any(tmp_path.glob("held-*")))
        # Prefect and the dashboard, then the scheduler and the worker.
        assert knock_everywhere(driver) == ["401", "401", "certificate", "certificate"]

        url, file = re.search(r"(http://\S+)/status .* in (\S+)\)", said).groups()
        password = Path(file).read_text().strip()
        for auth, status in [(tuple(password.split(":")), 200), (("saliency", "guess"), 401)]:
            assert (
                httpx.get(f"{url}/sitemap.json", auth=auth, trust_env=False).status_code == status
            )
        variables = [child.environ() for child in driver.children()]
        [prefects] = filter(
            None, (each.get("PREFECT_SERVER_API_AUTH_STRING") for each in variables)
        )
        check_hidden([password, prefects, "PRIVATE KEY"], driver, tmp_path)

        Path("hold").unlink()
        assert password not in said + driver.communicate(timeout=120)[1]
    assert driver.returncode == 0


def test_the_key_of_another_run_is_refused():
    key = new_tls_key()
    with ExitStack() as cleanup:
        client = start_scheduler(cleanup, key, host="127.0.0.1", dashboard=False)
        assert not client.scheduler_info()["services"]
        stranger = security_of(new_tls_key())
        stranger.tls_ca_file = security_of(key).tls_ca_file  # so that only the scheduler objects
        with pytest.raises((OSError, FatalCommClosedError)):
            distributed.Client(client.scheduler.address, security=stranger, timeout=1)
