"""Small jobs through each interface, in units of `python -c "import prefect.flows"`.

Each figure is the best of three, and its unit is measured just before it.
"""

import os
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from benchmarks.commands import measure, saliency
from benchmarks.timing import print_table
from flows.orchestration import QUIET_ENVIRONMENT
from flows.orchestration.server import prefect_server
from tests.pipeline.test_serve import YEARLY, serving

REPEATS, IMAGES = 3, 50
FROM_PYTHON = "import sys, flows; flows.run(sys.argv[1], out=sys.argv[2], limit=int(sys.argv[3]))"


def row(name: str, seconds: Callable[[], float]) -> tuple[str, float, float, float]:
    prefect = [sys.executable, "-c", "import prefect.flows"]
    pairs = [(measure(prefect, **QUIET_ENVIRONMENT).seconds, seconds()) for _ in range(REPEATS)]
    unit, spent = map(min, zip(*pairs, strict=True))
    return name, spent, unit, spent / unit


def scheduled(home: Path, served: Any, images: Path, out: str) -> float:
    """From the moment a run is due to its end, with the runner's wait for its next look."""
    (home / "job.toml").write_text(f'images = "{images}"\nout = "{out}"\nlimit = {IMAGES}\n')
    start = time.perf_counter()
    run = served.post(f"/deployments/{served.deployment}/create_flow_run")
    while (state := served.api.get(f"/flow_runs/{run['id']}").json()["state_type"]) != "COMPLETED":
        assert state in ("SCHEDULED", "PENDING", "RUNNING"), state
        time.sleep(0.2)
    return time.perf_counter() - start


def main(data: Path) -> None:
    ecssd = data / "ECSSD"
    with TemporaryDirectory() as scratch:
        new, home = partial(mkdtemp, dir=scratch), Path(scratch)

        def detect(kind: str, **environment: str) -> float:
            options = "-w", kind, "--out", new()
            return saliency("detect", ecssd / "images/0001.jpg", *options, **environment).seconds

        def run(out: str, **environment: str) -> float:
            return saliency("run", ecssd, "--limit", IMAGES, "--out", out, **environment).seconds

        def from_python(out: str) -> float:
            return measure([sys.executable, "-c", FROM_PYTHON, ecssd, out, IMAGES]).seconds

        run(done := new())
        rows = [
            row("`--help`", lambda: saliency("--help").seconds),
            row("`detect`, a map, cold", lambda: detect("maps", NUMBA_CACHE_DIR=new())),
            row("`detect`, a cut-out, cold", lambda: detect("cutouts", NUMBA_CACHE_DIR=new())),
            row("`detect`, a cut-out", lambda: detect("cutouts")),
            row("`run`, cold", lambda: run(new(), NUMBA_CACHE_DIR=new())),
            row("`run`", lambda: run(new())),
            row("`run`, unchanged", lambda: run(done)),
            row("`flows.run`", lambda: from_python(new())),
            row("`flows.run`, unchanged", lambda: from_python(done)),
        ]
        with prefect_server() as server:
            running = server.api().environment()
            rows.append(row("`run` on a running server", lambda: run(new(), **running)))
            rows.append(row("The same, unchanged", lambda: run(done, **running)))
        os.environ["XDG_STATE_HOME"] = f"{home}/state"
        (home / "job.toml").write_text(f'images = "{ecssd}"\nout = "{done}"\n')
        with serving(home, YEARLY) as served:
            rows.append(row("A scheduled run", lambda: scheduled(home, served, ecssd, new())))
            rows.append(row("The same, unchanged", lambda: scheduled(home, served, ecssd, done)))
            served.process.terminate()
            served.process.wait()
    print_table(["", "Seconds", "The unit's", "Units"], rows)
