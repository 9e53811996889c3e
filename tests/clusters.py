"""Real Dask clusters and namespaces for the tests."""

import functools
import os
import socket
import ssl
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from flows.commands.job_run import JobRun
from flows.settings import make_job
from tests.servers import lacking, require

ROOT = Path(__file__).parents[1]
DASK = [sys.executable, "-P", "-m", "dask"]
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address=127.0.0.1:0"]
ISOLATED = "SALIENCY_TEST_IS_ISOLATED"

# It keeps its run going for as long as a file exists, and says in which process.
HELD_MODEL = """
import os, pathlib, time

def predict(image):
    folder = pathlib.Path(os.environ["SIGNALS"])
    while (folder / "hold").exists() and image.shape == (48, 64, 3):  # not on a trial picture
        (folder / f"held-{os.getpid()}").touch()
        time.sleep(0.1)
    return image.max(axis=2) / 255
"""


def make_tls(folder):
    require("openssl")
    subprocess.run([ROOT / "deploy/make-tls.sh", folder], check=True, capture_output=True)
    return folder


def tls_options(folder, role):
    files = {"ca-file": "ca.pem", "cert": f"{role}.pem", "key": f"{role}.key"}
    return [f"--tls-{option}={folder / name}" for option, name in files.items()]


def client_tls(folder):
    return {"ca": folder / "ca.pem", "cert": folder / "client.pem", "key": folder / "client.key"}


@contextmanager
def background(*command, env=None, **options):
    """A process that is killed at the end, with all that it has started."""
    environment = {**os.environ, **{name: str(value) for name, value in (env or {}).items()}}
    with psutil.Popen(list(map(str, command)), env=environment, **options) as process:
        try:
            yield process
        finally:
            with suppress(psutil.NoSuchProcess):
                for each in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        each.kill()


def eventually(condition, seconds=120):
    """The first true value that the condition gives."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.2)
    return value


def have_ended(processes):
    def is_alive(process):
        with suppress(psutil.NoSuchProcess):
            return process.is_running() and process.status() != psutil.STATUS_ZOMBIE

    return not any(map(is_alive, processes))


def knock_everywhere(process):
    """What each listening socket of a process and its children says to a caller without a key."""
    listening = {
        connection.laddr
        for each in [process, *process.children(recursive=True)]
        for connection in each.net_connections()
        if connection.status == psutil.CONN_LISTEN
    }
    return sorted(map(_knock, listening))


def _knock(address):
    with socket.create_connection(address, 30) as plain, suppress(ConnectionError):
        plain.sendall(b"GET /api/hello HTTP/1.1\r\nHost: 127.0.0.1\r\n\r\n")
        if (answer := plain.recv(12)).startswith(b"HTTP"):
            return answer[-3:].decode()
        if answer and answer[0] != 21:  # which starts a TLS alert
            return "open"
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    with socket.create_connection(address, 2) as plain:
        try:
            secure = context.wrap_socket(plain)
        except OSError:
            return "silent"
        with secure, suppress(ssl.SSLError, ConnectionError):
            secure.settimeout(30)
            if secure.recv(1):  # Dask greets whomever it lets in
                return "open"
    return "certificate"


def check_hidden(secrets, process, folder):
    """Not in the arguments of a process or its children, nor in a file that others can read."""
    public = [" ".join(each.cmdline()) for each in [process, *process.children(recursive=True)]]
    for file in folder.rglob("*"):
        with suppress(FileNotFoundError):
            if file.is_file() and file.stat().st_mode & 0o077:
                public.append(file.read_text(errors="replace"))
    assert not [secret for secret in secrets if any(secret in text for text in public)]


class Notes(list):
    """A progress listener that keeps the notes."""

    def note(self, text):
        self.append(text)

    def begin(self, *_):
        pass

    advance = end = begin


def run_on_cluster(images, *, notes=None, once_started=lambda job_run: None, **settings):
    """A job's steps on the cluster that it names, without Prefect. Returns its summary."""
    with JobRun(make_job(images, **settings), [Notes() if notes is None else notes]) as job_run:
        job_run.warm_up()
        once_started(job_run)
        result = job_run.run(with_report=False)
    return result.details


def isolated(test):
    """Run a test in network, mount, host name and process namespaces of its own.

    Nothing in it can be reached from outside or reach out, and nothing outlives it.
    """

    @functools.wraps(test)
    def outside(**fixtures):
        if os.environ.get(ISOLATED):
            subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
            subprocess.run(["mount", "-t", "tmpfs", "tmpfs", "/run"], check=True)
            return test(**fixtures)
        require("ip")
        unshare = [require("unshare"), "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
        if subprocess.run([*unshare, "true"], capture_output=True).returncode:
            lacking("making namespaces needs root")
        this = f"{test.__code__.co_filename}::{test.__name__}"
        inner = [sys.executable, "-m", "pytest", "-qrs", "-p", "no:cacheprovider", this]
        # The shell stays as process 1, and reaps orphans.
        done = subprocess.run(
            [*unshare, "sh", "-c", '"$@"; exit', "sh", *inner],
            env={**os.environ, ISOLATED: "1", "PYTEST_ADDOPTS": ""},
            capture_output=True,
            text=True,
            timeout=600,
        )
        if done.returncode:
            pytest.fail(done.stdout + done.stderr, pytrace=False)
        if "1 passed" not in done.stdout:
            lacking(done.stdout)

    return outside
