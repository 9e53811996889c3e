"""The user's Prefect server, or one on loopback that lasts as long as the run."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

from flows import children
from flows.errors import RunFailed


@contextmanager
def prefect_server() -> Iterator[Callable[[], str]]:
    """Yields a function that waits for the server and gives its URL. Work can go on meanwhile."""
    if url := os.environ.get("PREFECT_API_URL"):
        yield lambda: url
        return
    # The store is the record of what is done, so this server's database is thrown away.
    with TemporaryDirectory(prefix="saliency-prefect-") as home:
        environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
        server = children.spawn(
            "flows.orchestration.passing_server", home, environment=environment, answers=True
        )

        def wait() -> str:
            assert server.stdout
            if not (port := server.stdout.readline().strip()):
                raise RunFailed("Prefect's server did not start: set PREFECT_API_URL to use yours")
            return f"http://127.0.0.1:{port}/api"

        try:
            yield wait
        finally:
            children.stop(server)
