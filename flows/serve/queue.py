"""Looking after the runs that people have asked for while their deployment is busy.

Prefect would only call such a run late, and would find a mistake in it once its turn had come.
"""

import logging
from datetime import UTC, datetime
from typing import Any
from uuid import UUID

from prefect import Flow, State, get_client
from prefect.client.schemas.actions import LogCreate
from prefect.client.schemas.objects import FlowRun, StateType
from prefect.states import Failed, Scheduled

from kgeflow.data.ingest.sources.locating import check_exists
from kgeflow.errors import InputError
from kgeflow.flows.deployment import runs
from kgeflow.flows.run_page.title import set_title
from kgeflow.searching.space import read_space
from kgeflow.tasks.registry.names import model_name
from kgeflow.tasks.ui import prefect_url
from kgeflow.tasks.wording import for_form

QUEUED = "Queued"


def check_waiting_runs(flow: Flow[..., Any], deployment: UUID) -> None:
    """Fail those that have a mistake, and tell the others what they are waiting for."""
    found = runs.list_runs(deployment, StateType.SCHEDULED, StateType.RUNNING)
    running = next((run for run in found if run.state_type == StateType.RUNNING), None)
    if running is None:  # the runner is about to take one
        return
    for run in filter(_is_newly_waiting, found):
        try:
            name = _check(flow, run)
        except InputError as error:
            _tell(run, Failed(message=for_form(str(error))), logging.ERROR)
            continue
        except Exception as error:  # one run's parameters must not keep the others unchecked
            _tell(run, Failed(message=f"Its parameters cannot be used: {error}"), logging.ERROR)
            continue
        link = f": {base}/runs/flow-run/{running.id}" if (base := prefect_url()) else "."
        message = f"A deployment runs one at a time. This run waits for one that is under way{link}"
        _tell(
            run,
            Scheduled(scheduled_time=run.next_scheduled_start_time, name=QUEUED, message=message),
        )
        set_title(name, name, run)


def _is_newly_waiting(run: FlowRun) -> bool:
    due = run.next_scheduled_start_time
    is_due = due is not None and due <= datetime.now(UTC)
    return is_due and not run.auto_scheduled and run.state_name in ("Scheduled", "Late")


def _check(flow: Flow[..., Any], run: FlowRun) -> str:
    """Raise the error that the run would start with, or else return its model's name."""
    parameters = flow.validate_parameters(run.parameters)
    ingestion = parameters.get("ingestion")
    for source in filter(None, [parameters["source"], ingestion and ingestion.entities]):
        check_exists(source)
    if space := parameters.get("space"):
        read_space(space)
    return model_name(parameters["source"], parameters.get("name"))


def _tell(run: FlowRun, state: State[Any], level: int = logging.INFO) -> None:
    """Set the state, and put its message in the log, where the run's page opens."""
    line = LogCreate(
        name="kgeflow",
        level=level,
        message=str(state.message),
        timestamp=datetime.now(UTC),
        flow_run_id=run.id,
    )
    with get_client(sync_client=True) as client:
        if _is_newly_waiting(client.read_flow_run(run.id)):  # and not cancelled or started since
            client.set_flow_run_state(run.id, state, force=True)
            client.create_logs([line])
