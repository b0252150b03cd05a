"""How a flow run ends: its last title, and one summary with links to what it made."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
from prefect import Flow, State, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.client.schemas.objects import FlowRun

from kgeflow.errors import InputError
from kgeflow.flows.result import RunResult, SearchResult, judge_run
from kgeflow.flows.run_page.title import set_title
from kgeflow.models.folder import MODEL, before_refit
from kgeflow.runtime.endings import describe_ending
from kgeflow.tasks import ui
from kgeflow.tasks.markdown import code, plain
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.names import model_name, run_name
from kgeflow.tasks.wording import for_reader


def show_summary(name: str, result: RunResult) -> None:
    """Name the run for its version, and sum it up as an artifact and as its log's last line."""
    set_title(name, run_name(name, result.version))
    sentences = [for_reader(result.summary), judge_run(result).text]
    if training := MODEL.read_manifest(before_refit(result.model_path)).get("report"):
        ending = [training[key] for key in ("stopped_by", "best_step", "validation_mrr")]
        sentences.append(f"Training {describe_ending(*ending)}.")
    _show(sentences, ui.list_links(name, result.version, result.run_id), result.report_path)


def show_search_summary(name: str, result: SearchResult) -> None:
    """The same for a search. One that has registered its winner ends as the pipeline does."""
    if result.run:
        show_summary(name, result.run)
        return
    set_title(name, f"{name} search")
    sentences = [
        f"Trial {result.best.number} of {len(result.trials)} did best, with a validation MRR of "
        f"{result.best.validation_mrr:.4f}. No model was registered.",
        "The search's run in MLflow has the winner's settings and the report.",
    ]
    _show(sentences, {}, result.report_path)


def _show(sentences: list[str], links: dict[str, str], report: Path) -> None:
    places = " · ".join(f"[{title}]({url})" for title, url in links.items())
    file = f"The report is also in {code(str(report), whole=True)}."
    text = "\n\n".join(filter(None, [places, *map(plain, sentences), file]))
    with suppress(httpx.HTTPError):  # the run's work is done, and must not fail for this
        create_markdown_artifact(text, key="summary", description="What this run made")
    lines = [f"{title}: {url}" for title, url in links.items()] or [f"The report: {report}"]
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
