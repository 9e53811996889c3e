"""Running a job file on a schedule: a Prefect runner and, unless the user has one, a server."""

import fcntl
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NoReturn
from zoneinfo import available_timezones

import xxhash

from flows import children, interrupts
from flows.engine.progress import Listener
from flows.errors import BadSettings, RunFailed
from flows.orchestration import runner
from flows.session import Session
from flows.settings import load_job
from storage.folder import absolute


def serve(
    job_file: str,
    *,
    cron: str,
    timezone: str,
    port: int | None,
    state: str | None,
    progress: Listener,
) -> NoReturn:
    """Serve until interrupted. Each run reads the job file anew."""
    job_file = absolute(job_file)
    if not job_file.lower().endswith(".toml"):
        raise BadSettings(f"{job_file} is not a job file: give a .toml, such as a run's job.toml")
    _check_schedule(cron, timezone)
    own_server = not os.environ.get("PREFECT_API_URL")
    if not own_server and (port is not None or state):
        raise BadSettings("--port and --state are for a server of our own: unset PREFECT_API_URL")
    Session(load_job(job_file), [progress])
    name = _deployment_name(job_file)
    interrupts.take_any_time()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # unwinds, as Ctrl-C does
    with ExitStack() as stack:
        processes, environment = {}, dict(os.environ)
        if own_server:
            home = Path(absolute(state)) if state else _usual_home(name)
            processes["server"], environment = stack.enter_context(_server(home, port))
            progress.note(f"Prefect's database: {home}")
        task = {
            "name": name,
            "job_file": job_file,
            "cron": cron,
            "timezone": timezone,
            "own_server": own_server,
        }
        processes["runner"], page = stack.enter_context(_runner(task, environment))
        print(f"Serving {job_file} at {cron!r} ({timezone}). Ctrl-C stops it.")
        print(f"Prefect's UI: {page}", flush=True)
        while True:
            for role, process in processes.items():
                if process.poll() is not None:
                    raise RunFailed(f"Prefect's {role} has ended, and the schedule with it")
            time.sleep(0.5)


def _check_schedule(cron: str, timezone: str) -> None:
    from prefect.client.schemas.schedules import CronSchedule

    if timezone not in available_timezones():
        raise BadSettings(f"{timezone!r} is not a time zone: give one such as Europe/Paris or UTC")
    try:
        CronSchedule(cron=cron, timezone=timezone)
    except ValueError:
        raise BadSettings(f"{cron!r} is not a cron schedule: '0 2 * * *' is 02:00 daily") from None


def _deployment_name(job_file: str) -> str:
    """Job files of one name in different folders get different deployments."""
    stem = re.sub(r"[^\w.-]", "_", Path(job_file).stem)
    return f"{stem}-{xxhash.xxh3_64_hexdigest(os.fsencode(job_file))[:6]}"


def _usual_home(name: str) -> Path:
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state", "saliency", name)


@contextmanager
def _server(home: Path, port: int | None) -> Iterator[tuple[subprocess.Popen[str], dict[str, str]]]:
    """Yields the process, and the environment for its clients."""
    if port:
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError as error:
            raise BadSettings(
                f"cannot use port {port} ({os.strerror(error.errno or 0)}): give another"
            ) from None
    home.mkdir(0o700, parents=True, exist_ok=True)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PREFECT_")}
    environment |= children.QUIET_ENVIRONMENT | {"PREFECT_HOME": str(home)}
    if password := os.environ.get("PREFECT_API_AUTH_STRING"):
        environment["PREFECT_API_AUTH_STRING"] = password
        environment["PREFECT_SERVER_API_AUTH_STRING"] = password
    with (home / "serve.lock").open("w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadSettings(f"another `saliency serve` is using {home}: stop it first") from None
        arguments = [str(home)] if port is None else [str(home), str(port)]
        server = children.spawn(
            "flows.orchestration.lasting_server", *arguments, environment=environment, answers=True
        )
        try:
            if not (answer := _first_line(server)):
                raise RunFailed(f"Prefect's server did not start on its database in {home}")
            direct = f"{environment.get('no_proxy') or environment.get('NO_PROXY', '')},127.0.0.1"
            url = f"http://127.0.0.1:{answer}/api"
            yield server, environment | {"PREFECT_API_URL": url, "no_proxy": direct.lstrip(",")}
        finally:
            children.stop(server)


@contextmanager
def _runner(
    task: dict[str, object], environment: dict[str, str]
) -> Iterator[tuple[subprocess.Popen[str], str]]:
    """Yields the process, and the deployment's page."""
    # A folder named `flows` or `storage` in the working directory must not shadow the package.
    environment = environment | {"PYTHONSAFEPATH": "1"}
    process = children.spawn(
        runner.__name__, json.dumps(task), environment=environment, answers=True
    )
    try:
        if not (answer := _first_line(process)).startswith(runner.READY):
            raise RunFailed(answer or "Prefect did not take the deployment")
        yield process, answer.removeprefix(runner.READY)
    finally:
        try:
            process.communicate()  # closes its input, at which it winds up
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _first_line(process: subprocess.Popen[str]) -> str:
    assert process.stdout
    return process.stdout.readline().strip()
