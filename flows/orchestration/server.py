"""The user's Prefect server, or one on loopback that lasts as long as the run."""

import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from subprocess import Popen
from tempfile import TemporaryDirectory

from flows import children
from flows.errors import RunFailed

HEAD_START = 0.7  # seconds


class PrefectServer:
    def __init__(self) -> None:
        self._url = os.environ.get("PREFECT_API_URL")
        self._process: Popen[str] | None = None
        self._cleanup, self._lock, self._closed = ExitStack(), threading.Lock(), False

    def start(self) -> None:
        """Does not wait, so that work can go on meanwhile."""
        with self._lock:
            if self._url or self._process or self._closed:
                return
            # The store is the record of what is done, so this server's database is thrown away.
            home = self._cleanup.enter_context(TemporaryDirectory(prefix="saliency-prefect-"))
            environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
            self._process = children.spawn(
                "flows.orchestration.passing_server", home, environment=environment, answers=True
            )
            self._cleanup.callback(children.stop, self._process)

    def url(self) -> str:
        self.start()
        if not self._url:
            assert self._process and self._process.stdout
            if not (port := self._process.stdout.readline().strip()):
                raise RunFailed("Prefect's server did not start: set PREFECT_API_URL to use yours")
            self._url = f"http://127.0.0.1:{port}/api"
        return self._url

    @contextmanager
    def starting_if_slow(self) -> Iterator[None]:
        """Around a scan. A wrong path fails at once, but a long listing can hide the start."""
        timer = threading.Timer(HEAD_START, self.start)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._cleanup.close()


def prefect_server() -> closing[PrefectServer]:
    return closing(PrefectServer())
