"""Small jobs, in units of `python -c "import prefect.flows"`."""

import sys
from collections.abc import Callable
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.commands import Usage, measure, saliency
from benchmarks.timing import print_table
from flows.orchestration import QUIET_ENVIRONMENT
from flows.orchestration.server import prefect_server

REPEATS = 3
FROM_PYTHON = """
import sys, flows
images, method, out = sys.argv[1:]
flows.run(images, methods=method, out=out, limit=50).summary
"""


def best(command: Callable[[], Usage]) -> float:
    return min(command().seconds for _ in range(REPEATS))


def main(data: Path) -> None:
    ecssd = data / "ECSSD"
    prefect = [sys.executable, "-c", "import prefect.flows"]
    with TemporaryDirectory() as scratch, prefect_server() as prefect_of_ours:
        fresh = (f"{scratch}/{number}" for number in count())

        def run(method: str, **environment: str) -> Usage:
            options = "-m", method, "--limit", 50, "--out", next(fresh)
            return saliency("run", ecssd, *options, **environment)

        server = prefect_of_ours.api().environment()
        run("ocltp", **server)
        unit = best(lambda: measure(prefect, **QUIET_ENVIRONMENT))
        seconds = {"`--help`": best(lambda: saliency("--help"))}
        for method in ("neural", "ocltp"):
            one = ecssd / "images/0001.jpg", "-m", method, "--out", next(fresh)
            seconds[f"`detect`, one image, `{method}`"] = best(lambda a=one: saliency("detect", *a))
            seconds[f"`run`, 50 images, `{method}`, own server"] = best(lambda m=method: run(m))
            seconds[f"`run`, 50 images, `{method}`, running server"] = best(
                lambda m=method: run(m, **server)
            )
            seconds[f"`flows.run`, 50 images, `{method}`, own server"] = best(
                lambda m=method: measure([sys.executable, "-c", FROM_PYTHON, ecssd, m, next(fresh)])
            )
    rows = [(name, spent, spent / unit) for name, spent in seconds.items()]
    print_table(["command", "seconds", f"units of {unit:.2f} s"], rows)
