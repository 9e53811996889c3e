"""A local worker's process: `python -m flows.clusters.worker SCHEDULER_ADDRESS`."""

import asyncio
import gc
import logging
import sys

from flows.children import end_with_parent

SETTINGS = {
    "distributed.scheduler.allowed-failures": 0,  # the engine splits a lost batch at once
    "distributed.scheduler.worker-ttl": None,  # the deadline deals with stuck workers
    "distributed.scheduler.active-memory-manager.start": False,
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    "distributed.admin.low-level-log-length": 0,  # it would hold on to finished batches
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.tick.limit": "1h",
}


async def work(scheduler: str) -> None:
    import dask
    from distributed import Worker

    dask.config.set(SETTINGS)
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    # The sliding window bounds memory, so nothing is spilled and no worker is paused.
    worker = Worker(
        scheduler, nthreads=1, host="127.0.0.1", memory_limit=0, dashboard_address="127.0.0.1:0"
    )
    async with worker:
        gc.freeze()
        gc.enable()
        await worker.finished()


if __name__ == "__main__":
    end_with_parent()
    gc.disable()  # imports make no garbage
    asyncio.run(work(sys.argv[1]))
