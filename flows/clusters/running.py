"""A Dask cluster that someone else runs."""

import asyncio
import logging
import re
import socket
import ssl
import time
from collections.abc import Callable, Set
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import distributed
from distributed.comm.core import FatalCommClosedError

from flows.clusters.admission import (
    GuardedWorkers,
    Requirements,
    check_cluster,
    offer_resources,
    watch_newcomers,
)
from flows.clusters.resources import usable
from flows.engine.workers import Graph
from flows.errors import BadSettings, RunFailed
from flows.settings.clusters import Tls
from saliency_tasks.models.model import unload_models

DEFAULT_PORT = 8786
CONNECT_SECONDS = 10
SETTLING_SECONDS = 2
UNLOAD_SECONDS = 2  # a stuck worker must not hold up the end of the run


class RunningWorkers(GuardedWorkers):
    """The run leaves the scheduler and its workers running, and a client that it is given open."""

    def __init__(
        self,
        address: str | distributed.Client,
        tls: Tls | None,
        requirements: Requirements,
        note: Callable[[str], None],
        device: str = "auto",
        check_device: Callable[[Set[str], str], None] = lambda offered, why_none: None,
    ) -> None:
        super().__init__(requirements, note)
        self._device, self._check_device, self._asked = device, check_device, (-1, 0.0)
        self._refusals: list[str] = []
        self._given = address if isinstance(address, distributed.Client) else None
        if not isinstance(address, str):
            self._address = str(address.scheduler and address.scheduler.address)
            return
        scheme, self._host, self._port = _parse(address, "tls" if tls else "tcp")
        if tls and scheme == "tcp":
            raise BadSettings(f"{address} would not use the TLS files: start it with tls://")
        self._security = _security(tls) if scheme == "tls" else None
        host = f"[{self._host}]" if ":" in self._host else self._host
        self._address = f"{scheme}://{host}:{self._port}"
        if scheme == "tcp" and not re.fullmatch(r"localhost|::1|127(\.\d+){3}", self._host):
            note(f"Warning: {self._address} has no TLS, so whoever reaches it can run code there.")

    @property
    def slots(self) -> int:
        self._refuse_newcomers()
        return super().slots

    @property
    def offered(self) -> Set[str]:
        # A worker that has just joined takes a moment to add its resources.
        slots, (then, since) = self.slots, self._asked
        if slots != then or time.monotonic() < since + SETTLING_SECONDS:
            self._asked = slots, since if slots == then else time.monotonic()
            self._offered |= _offers(self.client)
        return usable(self._offered, self._device)

    def submit(self, graph: Graph) -> Future[Any]:
        self._refuse_newcomers()
        return super().submit(graph)

    def _refuse_newcomers(self) -> None:
        if self._refusals:
            raise RunFailed(self._refusals[0])

    def _new_client(self) -> distributed.Client:
        try:  # Dask would go on trying a closed port until its time is up
            socket.create_connection((self._host, self._port), CONNECT_SECONDS).close()
        except OSError as error:
            raise RunFailed(
                f"cannot reach the Dask scheduler at {self._address} "
                f"({error.strerror or error}): check the address, and that it is running"
            ) from None
        logger = logging.getLogger("distributed")
        self.cleanup.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.CRITICAL)  # its errors are reported below, in one line
        try:
            client = distributed.Client(
                self._address,
                security=self._security,
                timeout=CONNECT_SECONDS,
                set_as_default=False,
            )
        except (OSError, FatalCommClosedError) as error:
            hint = "the TLS files are its own" if self._security else "it does not need TLS files"
            reason = str(error).rpartition(">: ")[2]  # without Dask's repr of the connection
            raise RunFailed(
                f"{self._address} does not accept this client ({reason}): "
                f"check that it is a Dask scheduler, and that {hint}"
            ) from None
        self.cleanup.callback(client.close)
        return client

    def connect(self) -> distributed.Client:
        client = self._given or self._new_client()
        check_cluster(client, self.requirements)
        self.cleanup.callback(_unload_models, client)
        self._refusals = watch_newcomers(client, self.requirements)
        if not client.nthreads():
            self.note(f"Waiting for workers: {self._address} has none yet.")
            if self._device != "cpu":  # they decide where models run
                client.wait_for_workers(1)
                client.run(offer_resources, on_error="ignore")
        self._check_device(_offers(client), "no worker has one: start it with --resources GPU=1")
        return client


def _offers(client: distributed.Client) -> set[str]:
    workers = client.scheduler_info(n_workers=-1)["workers"].values()
    return {name for worker in workers for name in worker["resources"]}


def _unload_models(client: distributed.Client) -> None:
    """The workers live on, and would keep the user's weights and files."""
    if client.status == "running":
        with suppress(OSError):  # a time-out, or the scheduler is gone
            ask = partial(client.run, _unload_after_tasks, wait=False, on_error="ignore")
            client.sync(ask, callback_timeout=UNLOAD_SECONDS)


async def _unload_after_tasks(dask_worker: distributed.Worker) -> None:
    """A cancelled task runs to its end, and would load its model again."""
    running = set(dask_worker.active_keys)
    while running & dask_worker.active_keys:
        await asyncio.sleep(0.1)
    await asyncio.to_thread(unload_models)


def _parse(address: str, default_scheme: str) -> tuple[str, str, int]:
    text = address.strip()
    try:
        parts = urlsplit(text if "://" in text else f"{default_scheme}://{text}")
        if parts.scheme in ("tcp", "tls") and parts.hostname:
            return parts.scheme, parts.hostname, parts.port or DEFAULT_PORT
    except ValueError:
        pass
    raise BadSettings(f"{address!r} is not a scheduler's address: write it as tls://HOST:8786")


def _security(tls: Tls | None) -> distributed.Security:
    """From the job's files, or else from those in Dask's own configuration."""
    given = (
        {"tls_ca_file": tls.ca, "tls_client_cert": tls.cert, "tls_client_key": tls.key}
        if tls
        else {}
    )
    security = distributed.Security(require_encryption=True, **given)
    files = security.get_tls_config_for_role("client")
    if not (files["ca_file"] and files["cert"]):
        raise BadSettings("a tls:// scheduler needs --tls-ca, --tls-cert and --tls-key")
    paths = [path for role in ("ca_file", "cert", "key") if (path := files[role])]
    try:
        for path in paths:
            Path(path).open().close()
        security.get_connection_args("client")
    except ssl.SSLError as error:
        raise BadSettings(
            f"{', '.join(paths)} are not an authority, a certificate and its key in PEM "
            f"format ({error.reason or 'unreadable'}): check each, and their order"
        ) from None
    except OSError as error:
        raise BadSettings(f"cannot read the TLS file {error.filename}: {error.strerror}") from None
    return security
