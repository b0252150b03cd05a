"""`kgeflow worker`: Prefect's process worker, which lets its runs write a checkpoint as it stops.

`prefect worker start` kills them outright.
"""

import asyncio
import signal
from contextlib import suppress
from dataclasses import dataclass

from prefect.workers import ProcessWorker

from kgeflow.flows.deployment.parent import SECONDS_TO_STOP, tie_runs_to_this_process
from kgeflow.runtime.progress import log

STOP_TIMEOUT_SECONDS = SECONDS_TO_STOP + 10  # which leaves time to record how the runs ended


@dataclass(frozen=True)
class PoolWorkerReport:
    """What `worker` prints once it has stopped."""

    worker: str  # The worker's name in Prefect.
    pool: str  # The work pool that it took runs from.


def work(pool: str, limit: int, has_healthcheck: bool) -> PoolWorkerReport:
    """Run the pool's flow runs, at most `limit` at once, until Ctrl-C or SIGTERM."""
    worker = ProcessWorker(pool, limit=limit)
    asyncio.run(_work_until_signalled(worker, has_healthcheck))
    return PoolWorkerReport(worker.name, pool)


async def _work_until_signalled(worker: ProcessWorker, has_healthcheck: bool) -> None:
    stop_runs = tie_runs_to_this_process()
    must_stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, must_stop.set)
    polling = asyncio.create_task(worker.start(with_healthcheck=has_healthcheck, printer=log.info))
    polling.add_done_callback(lambda _: must_stop.set())
    await must_stop.wait()

    if worker.is_setup:
        log.info("Stopping")
        stop_runs()
        await _wait_for_runs(worker)
    polling.cancel()
    with suppress(asyncio.CancelledError):
        await polling


async def _wait_for_runs(worker: ProcessWorker) -> None:
    """Leave the worker one slot, and queue for it. That also keeps it from starting another run."""
    worker.limiter.total_tokens = 1
    with suppress(TimeoutError):
        async with asyncio.timeout(STOP_TIMEOUT_SECONDS):
            await worker.limiter.acquire()
