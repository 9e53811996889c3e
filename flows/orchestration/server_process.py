"""Prefect's server in a process that ends with its parent. `server.py` starts it.

Its arguments are the descriptor of a listening socket, a folder for its database, and `lasting`
or `passing`. A lasting server has schedules and the UI. A passing one serves a single run, starts
sooner, and takes its folder with it.
"""

import asyncio
import gc
import os
import socket
import sys
from functools import partial
from shutil import rmtree

from flows.clusters.children import end_with_parent

LASTING = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "ERROR",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_UI_STATIC_DIRECTORY": "ui",  # or it is unpacked into the installed package
}
PASSING = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
}


def main(descriptor: int, home: str, *, lasting: bool) -> None:
    os.environ.update(LASTING if lasting else PASSING, PREFECT_HOME=home)
    os.chdir(home)  # away from the user's .env and prefect.toml
    end_with_parent(None if lasting else partial(rmtree, home, ignore_errors=True))
    asyncio.run(_serve(socket.socket(fileno=descriptor), lasting=lasting))


async def _serve(listener: socket.socket, *, lasting: bool) -> None:
    gc.disable()  # imports make no garbage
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
