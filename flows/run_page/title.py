"""Naming a flow run for its model. A page that is left open shows a new name within seconds."""

import re
from contextlib import suppress

import httpx
from prefect import get_client
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext
from prefect.exceptions import ObjectNotFound

GENERATED = re.compile(r"[a-z]+(-[a-z]+){1,3}", re.IGNORECASE)  # by Prefect, as in funny-gull
SEPARATOR = " · "


def set_title(model: str, title: str, run: FlowRun | None = None) -> None:
    """Rename a flow run, by default this one. A name that a person typed stays, in front."""
    run = run or this_run()
    typed = run.name.partition(SEPARATOR)[0]
    is_title = re.match(rf"{re.escape(model)}($|: | v\d| search)", typed)  # of an earlier attempt
    name = title if is_title or GENERATED.fullmatch(typed) else f"{typed}{SEPARATOR}{title}"
    with suppress(httpx.HTTPError, ObjectNotFound), get_client(sync_client=True) as client:
        client.set_flow_run_name(run.id, name)


def this_run() -> FlowRun:
    context = FlowRunContext.get()
    assert context
    assert context.flow_run
    return context.flow_run
