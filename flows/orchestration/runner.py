"""The process that deploys a job file and starts its scheduled runs, each as a child.

Its arguments are those of `serve` as JSON, and a temporary folder that it removes when it ends.
It answers with the address of the deployment's page.
"""

import asyncio
import json
import os
import signal
import sys
import time
from uuid import UUID

from prefect import get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.client.schemas.objects import ConcurrencyLimitConfig, ConcurrencyLimitStrategy
from prefect.runner import Runner
from prefect.schedules import Cron
from prefect.settings import PREFECT_UI_URL
from prefect.states import Crashed
from prefect.types.entrypoint import EntrypointType

from flows.clusters.children import answer, ending_with_parent
from flows.orchestration.flow import run_job_file
from storage.folder.redaction import without_secrets

GRACE_SECONDS = 10  # for a run to be cancelled in good order
POLL_SECONDS = 2


async def serve(*, name: str, job_file: str, cron: str, timezone: str, own_server: bool) -> None:
    deployment = await run_job_file.ato_deployment(
        name,
        schedule=Cron(cron, timezone=timezone),
        parameters={"job_file": job_file},
        concurrency_limit=ConcurrencyLimitConfig(
            limit=1, collision_strategy=ConcurrencyLimitStrategy.CANCEL_NEW
        ),
        entrypoint_type=EntrypointType.MODULE_PATH,
    )
    runner = Runner(name, query_seconds=POLL_SECONDS, prefetch_seconds=0)
    deployment_id = await runner.aadd_deployment(deployment)
    if own_server:
        await _clear_killed_runs(deployment_id)
    answer(1, without_secrets(f"{PREFECT_UI_URL.value()}/deployments/deployment/{deployment_id}"))
    os.dup2(2, 1)  # the parent reads no further
    await runner.start()


async def _clear_killed_runs(deployment_id: UUID) -> None:
    """The server has just started, so nothing runs, and it has forgotten who holds the slot."""
    types = {"any_": ["PENDING", "RUNNING", "CANCELLING"]}
    unfinished = FlowRunFilter.model_validate({"state": {"type": types}})
    async with get_client() as client:
        for run in await client.read_flow_runs(flow_run_filter=unfinished):
            message = "`saliency serve` was killed during this run."
            await client.set_flow_run_state(run.id, Crashed(message=message), force=True)
        limit = (await client.read_deployment(deployment_id)).global_concurrency_limit
        assert limit
        await client.update_global_concurrency_limit(
            limit.name, GlobalConcurrencyLimitUpdate(active_slots=0)
        )


def _wind_up(_said: str) -> None:
    os.kill(os.getpid(), signal.SIGTERM)  # at which Prefect cancels the run in progress
    time.sleep(GRACE_SECONDS)


if __name__ == "__main__":
    with ending_with_parent(sys.argv[2], wind_up=_wind_up):
        asyncio.run(serve(**json.loads(sys.argv[1])))
