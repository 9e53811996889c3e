"""Child processes that end with their parent, however the parent ends.

A child watches its standard input, which closes even when the parent is killed outright.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path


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


@contextmanager
def ending_with_parent(
    *folders: str, wind_up: Callable[[str], object] = lambda _: None
) -> Iterator[None]:
    """In a child: when the block or the parent ends, remove `folders` and kill the process group.

    Args:
        wind_up: Runs first if the parent has gone, and is given whatever that wrote meanwhile.
    """

    def end() -> None:
        for folder in folders:
            shutil.rmtree(folder, ignore_errors=True)
        os.killpg(os.getpid(), signal.SIGKILL)

    def watch() -> None:
        try:  # not `sys.stdin`, whose lock a forked process would inherit as held
            wind_up(b"".join(iter(lambda: os.read(0, 1024), b"")).decode())
        finally:
            end()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    except Exception:
        traceback.print_exc()
    finally:
        end()
