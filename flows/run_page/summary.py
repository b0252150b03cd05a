"""How a flow run ends: its last title, and one summary with links to what it made."""

from contextlib import suppress
from typing import Any

from prefect import Flow, State, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun

from kgeflow.errors import InputError
from kgeflow.flows.result import RunResult
from kgeflow.flows.run_page.title import set_title
from kgeflow.models.folder import MODEL, before_refit
from kgeflow.reporting.verdict import judge
from kgeflow.runtime.endings import describe_ending
from kgeflow.tasks import ui
from kgeflow.tasks.markdown import code, plain
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.names import model_name, run_name
from kgeflow.tasks.wording import for_reader


def show_summary(name: str, result: RunResult) -> None:
    """Name the run for its version, and sum it up as an artifact and as its log's last line."""
    set_title(name, run_name(name, result.version))
    sentences = [for_reader(result.summary), judge(result.target_metrics or result.metrics).text]
    if training := MODEL.read_manifest(before_refit(result.model_path)).get("report"):
        ending = [training[key] for key in ("stopped_by", "best_step", "validation_mrr")]
        sentences.append(f"Training {describe_ending(*ending)}.")

    links = ui.list_links(name, result.version, result.run_id)
    places = [f"[{title}]({url})" for title, url in links.items()]
    file = f"The report is also in {code(str(result.report_path), whole=True)}."
    paragraphs = [" · ".join(places), *map(plain, sentences), file]
    create_markdown_artifact(
        "\n\n".join(filter(None, paragraphs)), key="summary", description="What this run made"
    )
    lines = [f"{title}: {url}" for title, url in links.items()]
    lines = lines or [f"The report: {result.report_path}"]
    get_run_logger().info("%s", "\n".join([*sentences, *lines]))


def close_run(flow: Flow[..., Any], flow_run: FlowRun, state: State[Any]) -> None:
    """Mark a flow run's open MLflow runs as finished, failed or killed, and end its progress.

    It may be called in the serving process, after the flow run's own process was killed.
    """
    if state.is_completed():
        status = "FINISHED"
    elif state.is_failed():
        status = "FAILED"
    else:
        status = "KILLED"
    source, given = (str(flow_run.parameters.get(key) or "").strip() for key in ("source", "name"))
    with suppress(InputError):  # a bad name, which has failed the flow already
        name = model_name(source, given or None)
        tracking.end_open_runs(name, str(flow_run.id), status)
        if (source or given) and not state.is_completed():
            set_title(name, name, flow_run)
