"""Rewording messages for someone who started a run from Prefect's form, and so has no flags."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager

from prefect.context import FlowRunContext
from prefect.runtime import deployment, flow_run

from kgeflow.data.ingest.options import IngestOptions, flag
from kgeflow.errors import KgeflowError
from kgeflow.runtime.progress import log

FLOWS_WITH_FORMS = ("kgeflow", "kgeflow-search")
FIELDS_BY_FLAG = {
    **{flag(option): f"ingestion.{option}" for option in IngestOptions.model_fields},
    "--name": "name",
}
# A command in backticks and a label in quotes are matched too, so that they are passed over.
FLAG = re.compile(
    r"`[^`\n]*`|(?<!\w)'[^'\n]*'|(?P<verb>\b[Pp]ass )?(?<![\w/-])(?P<flag>--[a-z][a-z-]*)"
)
VERBS = {"Pass ": "Set ", "pass ": "set ", None: ""}


def for_form(message: str) -> str:
    """Name the form's fields in place of flags: --held-out becomes ingestion.held_out."""

    def reword(found: re.Match[str]) -> str:
        field = FIELDS_BY_FLAG.get(found["flag"])
        return VERBS[found["verb"]] + field if field else found[0]

    return FLAG.sub(reword, message)


def for_reader(message: str) -> str:
    """Reword a message if this flow run has a form."""
    return for_form(message) if _has_form() else message


@contextmanager
def errors_for_reader() -> Iterator[None]:
    try:
        yield
    except KgeflowError as error:
        error.args = (for_reader(str(error)),)
        raise


def reword_logs() -> None:
    """If this flow run has a form, reword its log, and show a user's mistake with no traceback."""
    if _has_form():  # then it has the process to itself
        for logger in (log, *map(logging.getLogger, ["prefect.flow_runs", "prefect.task_runs"])):
            logger.addFilter(_reword_record)


def _reword_record(record: logging.LogRecord) -> bool:
    error = record.exc_info[1] if record.exc_info else None
    if isinstance(error, KgeflowError):
        record.msg, record.args, record.exc_info = str(error), (), None
    record.msg, record.args = for_form(record.getMessage()), ()
    return True


def _has_form() -> bool:
    """Whether a deployment of the pipeline or of the search has started this run."""
    context = FlowRunContext.get()  # there is none yet while the parameters are checked
    is_deployed = context.flow_run.deployment_id if context and context.flow_run else deployment.id
    return bool(is_deployed) and flow_run.flow_name in FLOWS_WITH_FORMS
