"""Keeping a scheduled run going when Prefect's server forgets its lease.

A run holds its deployment's one slot through a lease, and Prefect ends the run when a renewal
fails. By default a server keeps leases in memory, so a restart would end every healthy run. The
slot itself is in the database: it stays taken, and is freed when the run ends.
"""

import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from typing import Any
from uuid import UUID

from prefect import flow_engine, get_client
from prefect.context import FlowRunContext
from prefect.logging import get_run_logger

from flows.orchestration.client import cause_of

RENEW_SECONDS = 10  # far more often than a lease runs out, so that an outage does not cost it

_RENEWER = "maintain_concurrency_lease"  # Prefect has no setting for this, so its own is replaced


def outlast_lost_leases(flow_name: str) -> None:
    """For the runs of one flow. Any other in this process keeps Prefect's rule."""
    strict: Any = getattr(flow_engine, _RENEWER, None)

    def maintain(lease: UUID, seconds: float, **options: Any) -> AbstractContextManager[None]:
        if (context := FlowRunContext.get()) and context.flow and context.flow.name == flow_name:
            return _renewing(lease, seconds)
        return strict(lease, seconds, **options)

    setattr(flow_engine, _RENEWER, maintain)


@contextmanager
def _renewing(lease: UUID, seconds: float) -> Iterator[None]:
    ended = threading.Event()

    def renew() -> None:
        warned = False
        while not ended.is_set():
            try:
                get_client(sync_client=True).renew_concurrency_lease(lease, seconds)
            except Exception as error:
                if not (warned or ended.is_set()):
                    message = "The run's lease was not renewed (%s). The run goes on."
                    get_run_logger().warning(message, cause_of(error))
                    warned = True
            ended.wait(RENEW_SECONDS)

    threading.Thread(target=copy_context().run, args=[renew], daemon=True).start()
    try:
        yield
    finally:
        ended.set()
