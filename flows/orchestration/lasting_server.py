"""The process of a full Prefect server on loopback, with schedules, the UI and a kept database.

`python -m flows.orchestration.lasting_server HOME [PORT]` prints its port once it answers, and
ends with its parent.
"""

import asyncio
import os
import socket
import sys
from contextlib import suppress

from flows.children import end_with_parent

USUAL_PORT = 4200
SETTINGS = {
    "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
    "PREFECT_SERVER_UI_API_URL": "/api",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PREFECT_SERVER_LOGGING_LEVEL": "ERROR",
}


async def serve(listener: socket.socket) -> None:
    import uvicorn
    from prefect.server.api.server import create_app

    from flows.orchestration.same_origin import same_origin_only

    server = uvicorn.Server(uvicorn.Config(same_origin_only(create_app()), log_level="error"))
    serving = asyncio.create_task(server.serve([listener]))
    while not (server.started or serving.done()):
        await asyncio.sleep(0.05)
    if server.started:
        print(listener.getsockname()[1], flush=True)
    await serving


def listen(port: str | None) -> socket.socket:
    if port is None:
        with suppress(OSError):
            return socket.create_server(("127.0.0.1", USUAL_PORT))
    return socket.create_server(("127.0.0.1", int(port or 0)))


def main(home: str, port: str | None = None) -> None:
    end_with_parent()
    # By default the UI is unpacked into the installed package, which may be read-only.
    os.environ.update(SETTINGS, PREFECT_HOME=home, PREFECT_SERVER_UI_STATIC_DIRECTORY=f"{home}/ui")
    os.chdir(home)  # away from the user's .env and prefect.toml
    asyncio.run(serve(listen(port)))


if __name__ == "__main__":
    main(*sys.argv[1:])
