"""Dask's scheduler and worker, with no socket that answers without the run's key.

Dask's own also serve their logs and tasks over plain HTTP, even with the dashboard turned off.
"""

import base64
import hmac
import logging
import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import distributed
from tornado.httputil import HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, RequestHandler

from flows.clusters.keys import new_password, write_secret
from flows.clusters.resources import worker_resources
from saliency_tasks.models.devices import gpus

GPUS_VARIABLE = "SALIENCY_GPUS"


def security_of(key: str) -> distributed.Security:
    """For every role, from `new_tls_key`. Each end accepts only peers that hold the same key."""
    files: dict[str, str | None] = {"tls_ca_file": key[: key.index("-----BEGIN PRIVATE")]}
    for role in ("scheduler", "worker", "client"):
        files |= {f"tls_{role}_cert": key, f"tls_{role}_key": None}
    return distributed.Security(require_encryption=True, **files)


class Worker(distributed.Worker):
    """Opens no HTTP port. `dask worker` takes it as `--worker-class`, with `--no-dashboard`.

    Of the workers that start together, the first `SALIENCY_GPUS` take a GPU each. Their `number`
    is given, or else ends their name.
    """

    def __init__(self, *arguments: Any, number: int | None = None, **options: Any) -> None:
        if wanted := int(os.environ.get(GPUS_VARIABLE, 0)):
            if number is None:
                number = int(str(options["name"]).partition("-")[2] or 0)
            if len(found := gpus()) < wanted:
                raise RuntimeError(f"this job was to have {wanted} GPU(s), but sees {len(found)}")
            if number < wanted:
                os.environ["CUDA_VISIBLE_DEVICES"] = found[number]
            options["resources"] = worker_resources(int(number < wanted), threads=1)
        super().__init__(*arguments, **options)

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        pass


class Scheduler(distributed.Scheduler):
    """Opens an HTTP port only for the dashboard, which needs a password."""

    def __init__(self, *, dashboard: bool, **options: Any) -> None:
        self.password = new_password() if dashboard else None
        super().__init__(dashboard=dashboard, dashboard_address="127.0.0.1:0", **options)

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        if self.password:
            super().start_http_server(*arguments, **options)
            self.http_server.request_callback = _Gate(self.http_application, self.password)


def start_scheduler(cleanup: ExitStack, key: str, **options: Any) -> distributed.Client:
    """A client of a new scheduler in this process. `cleanup` closes both."""
    security = security_of(key)
    options |= {"protocol": "tls", "port": 0, "security": security}
    cluster = distributed.SpecCluster(
        scheduler={"cls": Scheduler, "options": options},
        security=security,
        silence_logs=logging.CRITICAL,
    )
    cleanup.enter_context(cluster)
    return cleanup.enter_context(distributed.Client(cluster, set_as_default=False))


def announce_dashboard(scheduler: Scheduler, folder: Path, note: Callable[[str], None]) -> None:
    """The password goes to a file, since notes end up in logs that others read."""
    if scheduler.password:
        file = write_secret(folder / "dashboard-password", scheduler.password)
        url = f"http://127.0.0.1:{scheduler.http_server.port}/status"
        note(f"Dashboard: {url} (its name:password is in {file})")


class _Gate(Router):
    """In front of every route, WebSockets included."""

    def __init__(self, application: Application, password: str) -> None:
        self._application = application
        self._expected = b"Basic " + base64.b64encode(password.encode())

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> Any:
        if hmac.compare_digest(request.headers.get("Authorization", "").encode(), self._expected):
            return self._application.find_handler(request, **options)
        return self._application.get_handler_delegate(request, _AskForPassword)


class _AskForPassword(RequestHandler):
    def prepare(self) -> None:
        self.set_status(401)
        self.set_header("WWW-Authenticate", 'Basic realm="saliency"')
        self.finish()
