"""The process of a Prefect server for one run. It prints its port, and ends with its parent."""

import asyncio
import gc
import os
import socket
import sys
from functools import partial
from shutil import rmtree

from flows.children import answer, end_with_parent

SETTINGS = {
    # An empty database needs only today's tables. Going through the migrations takes 6 s.
    "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_UI_ENABLED": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "CRITICAL",
}


async def serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app
    from prefect.server.database import provide_database_interface
    from sqlalchemy.schema import CreateIndex, CreateTable

    from flows.orchestration.same_origin import same_origin_only

    database = provide_database_interface()
    async with (await database.engine()).begin() as connection:
        for table in database.Base.metadata.tables.values():
            await connection.execute(CreateTable(table))
            for index in (index for index in table.indexes if index.unique):
                await connection.execute(CreateIndex(index, if_not_exists=True))
    app = same_origin_only(create_app(ephemeral=True, webserver_only=True))
    gc.freeze()
    gc.enable()
    await uvicorn.Server(uvicorn.Config(app, log_level="critical")).serve([listener])


def main(home: str) -> None:
    os.environ.update(SETTINGS, PREFECT_HOME=home)
    os.chdir(home)  # away from the user's .env and prefect.toml
    gc.disable()  # imports make no garbage
    listener = socket.create_server(("127.0.0.1", 0))
    answer(1, str(listener.getsockname()[1]))  # requests queue until the server takes them
    end_with_parent(partial(rmtree, home, ignore_errors=True))
    asyncio.run(serve(listener))


if __name__ == "__main__":
    main(sys.argv[1])
