"""Prefect servers of our own, on loopback, and the choice between one and the user's."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from tempfile import TemporaryDirectory
from urllib.request import getproxies, proxy_bypass

from flows import children
from flows.errors import RunFailed

HOST = "127.0.0.1"
SLOW_SCAN_SECONDS = 0.7


def listen(port: int = 0) -> socket.socket:
    listener = socket.create_server((HOST, port))
    # Connections inherit this. Without it, each answer's body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def own_environment() -> dict[str, str]:
    """This process's, without what the user has set for another server. A password applies."""
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
    if password := os.environ.get("PREFECT_API_AUTH_STRING"):
        environment["PREFECT_API_AUTH_STRING"] = password
        environment["PREFECT_SERVER_API_AUTH_STRING"] = password
    return environment


class OwnServer:
    """Making one starts `server_process`, which takes over the socket, and does not wait for it."""

    def __init__(self, listener: socket.socket, home: str, *, lasting: bool) -> None:
        self._home, self._port = home, listener.getsockname()[1]
        with listener:
            self.process = children.spawn(
                "flows.orchestration.server_process",
                str(listener.fileno()),
                home,
                "lasting" if lasting else "passing",
                environment=own_environment(),
                inherits=[listener.fileno()],
            )

    def url(self) -> str:
        """Its API's address, once it answers there."""
        if (proxies := getproxies()) and not proxy_bypass(HOST):  # Prefect's clients obey proxies
            os.environ["no_proxy"] = f"{proxies.get('no', '')},{HOST}".lstrip(",")
        try:
            with closing(HTTPConnection(HOST, self._port)) as connection:
                connection.request("GET", "/api/health")  # queued until it is ready, or has ended
                connection.getresponse().read()
        except (OSError, HTTPException):
            raise RunFailed(
                f"Prefect's server did not start on its database in {self._home}: "
                "see why above, or set PREFECT_API_URL to use a server of yours"
            ) from None
        return f"http://{HOST}:{self._port}/api"

    def close(self) -> None:
        children.stop(self.process)


class PrefectServer:
    """The server of one run: that of `PREFECT_API_URL`, or else one that is started on demand."""

    def __init__(self) -> None:
        self._users_url = os.environ.get("PREFECT_API_URL", "")
        self._own: OwnServer | None = None
        self._cleanup = ExitStack()

    def start(self) -> None:
        """Does not wait, so that work can go on meanwhile."""
        if not (self._users_url or self._own):
            # The store is the record of what is done, so this server's database is thrown away.
            home = self._cleanup.enter_context(TemporaryDirectory(prefix="saliency-prefect-"))
            self._own = OwnServer(listen(), home, lasting=False)
            self._cleanup.callback(self._own.close)

    def url(self) -> str:
        self.start()
        return self._own.url() if self._own else self._users_url

    @contextmanager
    def starting_if_slow(self) -> Iterator[None]:
        """Around a scan. A wrong path fails at once, but a long listing can hide the start."""
        timer = threading.Timer(SLOW_SCAN_SECONDS, self.start)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
            timer.join()

    def close(self) -> None:
        self._cleanup.close()


def prefect_server() -> closing[PrefectServer]:
    return closing(PrefectServer())
