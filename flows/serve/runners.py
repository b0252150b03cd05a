"""Running the deployments in `serve`. Each has a runner with room for one run, so none overlap.

Prefect's own concurrency limit will not do: a killed server would leave its slot taken.
"""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast
from uuid import UUID

from prefect import Flow, State
from prefect.client.schemas.objects import StateType
from prefect.deployments.runner import RunnerDeployment
from prefect.runner import Runner
from prefect.states import Crashed

from kgeflow.errors import KgeflowError
from kgeflow.flows.deployment import runs
from kgeflow.flows.deployment.deploy import build_pipeline_deployment, build_search_deployment
from kgeflow.flows.deployment.parent import tie_runs_to_this_process
from kgeflow.flows.deployment.pauses import pause_all_but
from kgeflow.flows.deployment.pipelines_file import Pipeline
from kgeflow.flows.pipeline import pipeline
from kgeflow.flows.run_page.summary import close_run
from kgeflow.flows.search import search
from kgeflow.flows.serve.queue import check_waiting_runs
from kgeflow.runtime.progress import log

SECONDS_BETWEEN_POLLS = 2
STOP_TIMEOUT_SECONDS = 45  # Prefect gives a cancelled run 30
UNFINISHED = (StateType.PENDING, StateType.RUNNING, StateType.CANCELLING)


class DeploymentRunner:
    """Applies one deployment, and starts a process for each of its runs, one at a time."""

    def __init__(self, flow: Flow[..., Any], deployment: RunnerDeployment) -> None:
        self.name = deployment.full_name
        self._flow = flow
        self._runner = Runner(
            limit=1,
            pause_on_shutdown=False,
            query_seconds=SECONDS_BETWEEN_POLLS,
            prefetch_seconds=SECONDS_BETWEEN_POLLS,
        )
        self.deployment_id = cast(UUID, self._runner.add_deployment(deployment))
        # It polls in a thread, so that Prefect leaves the signals to us.
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._runner.start()), daemon=True
        )

    def start(self) -> None:
        """Close the runs that an earlier `serve` missed or left unfinished, and start polling."""
        runs.skip_backlog(self.deployment_id, "It was due while nothing was serving.")
        crashed: State[None] = Crashed(message="The process that served it ended.")
        for run in runs.list_runs(self.deployment_id, *UNFINISHED):
            runs.set_state(run.id, crashed)
            close_run(self._flow, run, crashed)
        self._thread.start()

    def check_alive(self) -> None:
        if not self._thread.is_alive():
            raise KgeflowError(f"{self.name} lost touch with Prefect. Check it, and serve again.")

    def check_queue(self) -> None:
        if self._runner.started and not self._runner.has_slots_available():
            with suppress(Exception):  # a run checks itself too, and serving must go on
                check_waiting_runs(self._flow, self.deployment_id)

    def request_stop(self) -> None:
        """Stop polling, and cancel any run that is under way, which then leaves a checkpoint."""
        if self._runner.started and self._thread.is_alive():
            self._runner.execute_in_background(self._runner.astop)

    def join(self, deadline: float) -> None:
        """Wait for the runner to stop, unless it never got as far as polling."""
        if self._thread.is_alive() and self._runner.last_polled:
            self._thread.join(max(0, deadline - time.monotonic()))


@contextmanager
def run_deployments(
    pipelines: Sequence[Pipeline | None], pause_others: bool
) -> Iterator[list[DeploymentRunner]]:
    """Deploy the pipelines and then the search, and run what is asked for until the block ends."""
    logging.getLogger("prefect.runner").setLevel(logging.WARNING)  # it reports every wait
    tie_runs_to_this_process()  # or they could overlap with the runs of the next `serve`
    runners = [DeploymentRunner(pipeline, build_pipeline_deployment(each)) for each in pipelines]
    runners.append(DeploymentRunner(search, build_search_deployment()))
    if pause_others:
        pause_all_but({runner.deployment_id for runner in runners})
    try:
        for runner in runners:
            runner.start()
        yield runners
    finally:
        log.info("Stopping")
        for runner in runners:
            runner.request_stop()
        deadline = time.monotonic() + STOP_TIMEOUT_SECONDS
        for runner in runners:
            runner.join(deadline)
