"""Child processes that end with their parent, however the parent ends.

A child watches its standard input, which closes even when the parent is killed outright.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NoReturn

# Prefect sends usage reports unless these are set.
QUIET_ENVIRONMENT = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


def spawn(
    module: str,
    *arguments: str,
    environment: Mapping[str, str],
    answers: bool = False,
    inherits: Sequence[int] = (),
) -> subprocess.Popen[str]:
    """Run a module with this process's import path, out of reach of the terminal's Ctrl-C.

    Not `multiprocessing`, which would run the caller's script again in every child.

    Args:
        answers: Whether its output is a pipe to this process.
        inherits: Open file descriptors that it gets too.
    """
    import_path = os.pathsep.join(str(Path(folder).absolute()) for folder in sys.path)
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        env={**environment, "PYTHONPATH": import_path},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE if answers else None,
        pass_fds=inherits,
        text=True,
        start_new_session=True,
    )


def stop(child: subprocess.Popen[str]) -> None:
    """End a child and all that it has started. Doing so again is harmless."""
    if child.returncode is None:
        with suppress(ProcessLookupError, PermissionError):  # macOS's answer for a zombie
            os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    for pipe in filter(None, (child.stdin, child.stdout)):
        with suppress(BrokenPipeError):
            pipe.close()


def answer(descriptor: int, line: str) -> None:
    """In a child: send a line to the parent, unless that has been killed meanwhile."""
    with suppress(BrokenPipeError):
        os.write(descriptor, f"{line}\n".encode(errors="replace"))


def end_with_parent(clean_up: Callable[[], object] | None = None) -> None:
    """In a child: exit as soon as the parent is gone."""

    def watch() -> NoReturn:
        while os.read(0, 1024):
            pass
        if clean_up:
            clean_up()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
