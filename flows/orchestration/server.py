"""Prefect servers of our own, on loopback, and the choice between one and the user's.

Each runs this module in a child process. A lasting server has schedules and the UI. A temporary
one serves a single run, starts sooner, and removes its database when it ends.
"""

import asyncio
import gc
import os
import socket
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from http.client import HTTPConnection, HTTPException
from tempfile import TemporaryDirectory
from typing import NamedTuple
from urllib.request import getproxies, proxy_bypass

from flows.clusters import children
from flows.clusters.keys import new_password
from flows.errors import RunFailed

HOST = "127.0.0.1"
SLOW_SCAN_SECONDS = 0.7
LASTING = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "ERROR",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_UI_STATIC_DIRECTORY": "ui",  # or it is unpacked into the installed package
}
TEMPORARY = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
}


class Api(NamedTuple):
    """A Prefect server's address and password."""

    url: str
    password: str | None

    def environment(self) -> dict[str, str]:
        """For another process. Unlike its arguments, other users cannot read that."""
        password = {"PREFECT_API_AUTH_STRING": self.password} if self.password else {}
        return {"PREFECT_API_URL": self.url, **password}


def listen(port: int = 0) -> socket.socket:
    listener = socket.create_server((HOST, port))
    # Connections inherit this. Without it, each answer's body waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def own_environment() -> dict[str, str]:
    """This process's, without what the user has set for another server."""
    return {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}


class OwnServer:
    """Making one starts its process, which takes over the socket, and does not wait for it."""

    def __init__(self, listener: socket.socket, home: str, password: str, *, lasting: bool) -> None:
        self._home, self._password, self._port = home, password, listener.getsockname()[1]
        with listener:
            self.process = children.spawn(
                __name__,
                str(listener.fileno()),
                home,
                "lasting" if lasting else "temporary",
                environment=own_environment() | {"PREFECT_SERVER_API_AUTH_STRING": password},
                inherits=[listener.fileno()],
            )

    def api(self) -> Api:
        """Waits until it answers."""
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
        return Api(f"http://{HOST}:{self._port}/api", self._password)

    def close(self) -> None:
        children.stop(self.process)


class PrefectServer:
    """The server of one run: the user's, or else one that is started on demand."""

    def __init__(self) -> None:
        self._own: OwnServer | None = None
        self._cleanup = ExitStack()
        # Prefect's import takes as long as a server's start. Until it is done, a profile cannot
        # be read, and so a server of our own is started on the chance that it is needed.
        imported = "prefect.context" in sys.modules
        self._may_need_own = _needs_own() if imported else not os.environ.get("PREFECT_API_URL")

    def start(self) -> None:
        """Does not wait, so that work can go on meanwhile."""
        if self._may_need_own and not self._own:
            # The store is the record of what is done, so this server's database is thrown away.
            home = self._cleanup.enter_context(TemporaryDirectory(prefix="saliency-prefect-"))
            self._own = OwnServer(listen(), home, new_password(), lasting=False)
            self._cleanup.callback(self._own.close)

    def api(self) -> Api | None:
        """None inside a flow or task of the user's, whose server the run shares."""
        self.start()
        from flows.orchestration.client import is_nested, users_api

        if self._own and _needs_own():
            return self._own.api()
        self.close()
        return None if is_nested() else users_api()

    def is_own(self) -> bool:
        """Once started: whether it is ours, and so thrown away with the run."""
        return bool(self._own) and _needs_own()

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


def _needs_own() -> bool:
    from flows.orchestration.client import is_nested, users_api

    return not (is_nested() or users_api())


def prefect_server() -> closing[PrefectServer]:
    return closing(PrefectServer())


def main(descriptor: int, home: str, *, lasting: bool) -> None:
    os.environ.update(LASTING if lasting else TEMPORARY, PREFECT_HOME=home)
    os.chdir(home)  # away from the user's .env and prefect.toml
    with children.ending_with_parent(*([] if lasting else [home])):
        asyncio.run(_serve(socket.socket(fileno=descriptor), lasting=lasting))


async def _serve(listener: socket.socket, *, lasting: bool) -> None:
    gc.disable()  # imports are faster without it, and make no garbage
    import uvicorn
    from prefect.server.api.server import create_app

    from flows.orchestration.same_origin import same_origin_only

    if not lasting:
        await _create_tables()
    app = same_origin_only(create_app(ephemeral=not lasting, webserver_only=not lasting))
    gc.freeze()
    gc.enable()
    level = os.environ["PREFECT_SERVER_LOGGING_LEVEL"].lower()
    await uvicorn.Server(uvicorn.Config(app, log_level=level)).serve([listener])


async def _create_tables() -> None:
    """An empty database needs only today's tables, which spares it seconds of migrations."""
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table, if_not_exists=True))
            for index in table.indexes:
                if index.unique:  # the others only speed up a large database
                    await connection.execute(CreateIndex(index, if_not_exists=True))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2], lasting=sys.argv[3] == "lasting")
