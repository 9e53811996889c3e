"""Running a job file on a schedule: a Prefect runner and, unless the user has one, a server."""

import fcntl
import json
import os
import re
import signal
import socket
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from subprocess import Popen
from tempfile import TemporaryDirectory
from typing import NoReturn
from zoneinfo import available_timezones

import xxhash
from prefect.client.schemas.schedules import CronSchedule
from prefect.settings import get_current_settings

from flows.cli import interrupts
from flows.clusters import children
from flows.clusters.keys import new_password, write_secret
from flows.commands.job_run import JobRun
from flows.engine.progress import Listener
from flows.errors import BadSettings, RunFailed
from flows.orchestration.client import connected, retried_statuses, users_api
from flows.orchestration.flow import JOB_VARIABLE, OVERRIDES_VARIABLE
from flows.orchestration.server import OwnServer, listen, own_environment
from flows.settings import load_job
from storage.folder import absolute
from storage.folder.redaction import state_folder, without_secrets

USUAL_PORT = 4200
PASSWORD_FILE = "password"
RETRIES = 8  # whose waits double, and so bridge some 8 minutes without the user's server


def serve(
    job_file: str,
    *,
    cron: str,
    timezone: str,
    port: int | None,
    state: str | None,
    progress: Listener,
    overrides: Mapping[str, object],
) -> NoReturn:
    """Serve until interrupted. Each run reads the job file anew, and applies the `overrides`."""
    job_file = absolute(job_file)
    if not job_file.lower().endswith(".toml"):
        raise BadSettings(f"{job_file} is not a job file: give a .toml, such as a run's job.toml")
    _check_schedule(cron, timezone)
    if (api := users_api()) and (port is not None or state):
        raise BadSettings(
            "--port and --state are for a server of our own: set PREFECT_API_URL to nothing"
        )
    JobRun(load_job(job_file, **overrides), [progress])  # checks the job
    shown = without_secrets(job_file)
    name = _deployment_name(shown)
    interrupts.lift_time_limit()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # unwinds, as Ctrl-C does
    with ExitStack() as stack:
        processes = {}
        if api:
            stack.enter_context(connected(api))
            environment = dict(os.environ) | _patience()
        else:
            home = Path(absolute(state)) if state else state_folder() / name
            server = stack.enter_context(_lasting_server(home, port))
            processes["server"] = server.process
            environment = own_environment() | server.api().environment()
            environment["PREFECT_HOME"] = str(home)
            progress.note(f"Prefect's database: {home}")
            progress.note(f"The UI's password is in {home / PASSWORD_FILE}")
        environment |= {JOB_VARIABLE: job_file, OVERRIDES_VARIABLE: json.dumps(overrides)}
        schedule = {"name": name, "job_file": shown, "cron": cron, "timezone": timezone}
        runner = stack.enter_context(_runner(schedule | {"own_server": not api}, environment))
        if not (page := runner.stdout and runner.stdout.readline().strip()):
            raise RunFailed("Prefect did not take the deployment: see why above")
        print(f"Serving {shown} at {cron!r} ({timezone}). Ctrl-C stops it.")
        print(f"Prefect's UI: {page}", flush=True)
        _watch(processes | {"runner": runner})


def _patience() -> dict[str, str]:
    """Settings with which the runner and its runs wait for a server that restarts."""
    retries = max(RETRIES, get_current_settings().client.max_retries)
    return {
        "PREFECT_CLIENT_MAX_RETRIES": str(retries),
        "PREFECT_CLIENT_RETRY_EXTRA_CODES": ",".join(map(str, retried_statuses())),
    }


def _watch(processes: dict[str, Popen[str]]) -> NoReturn:
    while True:
        for role, process in processes.items():
            if process.poll() is not None:
                raise RunFailed(f"Prefect's {role} has ended, and the schedule with it")
        time.sleep(0.5)


def _check_schedule(cron: str, timezone: str) -> None:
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


@contextmanager
def _lasting_server(home: Path, port: int | None) -> Iterator[OwnServer]:
    with _listen_at(port) as listener:
        home.mkdir(0o700, parents=True, exist_ok=True)
        with (home / "serve.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message = f"another `saliency serve` is using {home}: stop it first"
                raise BadSettings(message) from None
            chosen = get_current_settings().api.auth_string
            password = (chosen and chosen.get_secret_value()) or new_password()
            write_secret(home / PASSWORD_FILE, password)
            with closing(OwnServer(listener, str(home), password, lasting=True)) as server:
                yield server


def _listen_at(port: int | None) -> socket.socket:
    try:
        return listen(USUAL_PORT if port is None else port)
    except OSError as error:
        if port is None:
            return listen()
        reason = os.strerror(error.errno or 0)
        raise BadSettings(f"cannot use port {port} ({reason}): give another") from None


@contextmanager
def _runner(arguments: Mapping[str, object], environment: dict[str, str]) -> Iterator[Popen[str]]:
    # Prefect's runner, and any run that is killed, leave temporary files.
    with TemporaryDirectory(prefix="saliency-serve-", ignore_cleanup_errors=True) as scratch:
        # A folder named `flows` or `storage` in the working directory must not shadow the package.
        environment = environment | {"PYTHONSAFEPATH": "1", "TMPDIR": scratch}
        process = children.spawn(
            "flows.orchestration.runner",
            json.dumps(arguments),
            scratch,
            environment=environment,
            answers=True,
        )
        try:
            yield process
        finally:
            try:
                process.communicate()  # closes its input, at which it winds up
            finally:
                with suppress(ProcessLookupError):  # its runs, if it was killed alone
                    os.killpg(process.pid, signal.SIGKILL)
