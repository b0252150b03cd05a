"""What a flow run shows in Prefect's UI, and the links between it and its MLflow run."""

import logging
from dataclasses import replace
from pathlib import Path
from uuid import UUID

from mlflow.entities import Run
from prefect import get_client
from prefect.artifacts import create_link_artifact, create_markdown_artifact, create_table_artifact
from prefect.client.schemas.filters import ArtifactFilter, ArtifactFilterFlowRunId
from prefect.context import FlowRunContext
from prefect.events import emit_event
from prefect.logging.handlers import APILogHandler
from prefect.runtime import flow_run
from prefect.settings import get_current_settings

from kgeflow.data.changes import GraphChanges, describe_changes
from kgeflow.data.ingest.report import IngestReport, describe, list_warnings
from kgeflow.evaluation.describing import list_rows
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.models.folder import REPORT
from kgeflow.runtime.progress import log
from kgeflow.tasks.markdown import code_block, signed
from kgeflow.tasks.registry.addresses import (
    download_page,
    page_url,
    registry_page,
    run_page,
    without_credentials,
)
from kgeflow.tasks.registry.client import mlflow_client, suppress_outage
from kgeflow.tasks.registry.gate import GateResult
from kgeflow.tasks.registry.tracking import FLOW_RUN_TAG, METRIC_NAMES, NOTE_TAG
from kgeflow.tasks.wording import for_reader


def forward_logs() -> None:
    """Send what kgeflow logs during a flow run to Prefect too."""
    if not any(isinstance(handler, APILogHandler) for handler in log.handlers):
        handler = APILogHandler()
        handler.addFilter(lambda _: FlowRunContext.get() is not None)
        log.addHandler(handler)
        log.setLevel(log.level or logging.INFO)


def prefect_url() -> str | None:
    """The address of Prefect's UI, if there is one."""
    settings = get_current_settings()
    if not (settings.server.ui.enabled and settings.ui_url):
        return None
    return without_credentials(settings.ui_url).rstrip("/")


def flow_run_tags() -> dict[str, str]:
    """The tags that link an MLflow run to this flow run, or to the one that it trains for."""
    run_id = str(flow_run.parameters.get("for_flow_run") or flow_run.id)
    tags = {FLOW_RUN_TAG: run_id}
    if base := prefect_url():
        url = f"{base}/runs/flow-run/{run_id}"
        tags["prefect_flow_run_url"] = url
        tags[NOTE_TAG] = signed(f"[The run in Prefect]({url})")
    return tags


def show_mlflow_link(run: Run) -> None:
    """Link this flow run to an MLflow run, once, if a browser can reach MLflow."""
    url = page_url(run_page(run.info.experiment_id, run.info.run_id))
    if not url:
        return
    of_this_run = ArtifactFilter(flow_run_id=ArtifactFilterFlowRunId(any_=[UUID(flow_run.id)]))
    with get_client(sync_client=True) as client:
        artifacts = client.read_artifacts(artifact_filter=of_this_run)
    if not any(artifact.description == url for artifact in artifacts):
        create_link_artifact(url, "The run in MLflow", key="mlflow-run", description=url)


def list_links(name: str, version: int, run_id: str) -> dict[str, str]:
    """A version's pages in MLflow, by title. There are none if MLflow has no server, or is down."""
    pages = {}
    with suppress_outage(), mlflow_client() as client:
        experiment = client.get_run(run_id).info.experiment_id
        pages = {
            "The report": run_page(experiment, run_id, REPORT),
            "The report as a file": download_page(run_id, REPORT),
            f"Version {version} in the registry": registry_page(name, version),
            "The run in MLflow": run_page(experiment, run_id),
        }
    return {title: url for title, page in pages.items() if (url := page_url(page))}


def show_text(key: str, text: str) -> None:
    """Log a text, and show it verbatim: no label in it can be taken for Markdown."""
    log.info("%s", text)
    create_markdown_artifact(code_block(for_reader(text)), key=key)


def show_dataset(dataset: Path) -> None:
    report = IngestReport.of(dataset)
    show_text("ingestion-report", "\n".join([describe(report), *list_warnings(report)]))


def show_changes(changes: GraphChanges) -> None:
    show_text("changes", describe_changes(changes))


def show_gate(result: GateResult) -> None:
    """Show where the version stands. A new decision is also an event, for automations."""
    show_text("gate", result.summary)
    if not result.is_news:
        return
    version = result.version
    emit_event(
        f"kgeflow.version.{'promoted' if result.promoted else 'held'}",
        resource={
            "prefect.resource.id": f"kgeflow.model.{version.name}",
            "prefect.resource.name": version.name,
        },
        payload={"model_uri": version.uri, "champion": result.champion, "summary": result.summary},
    )


def show_metrics(report: EvaluationReport) -> None:
    rows = [
        {"side": group, **{name: round(getattr(metrics, name), 4) for name in METRIC_NAMES}}
        for group, metrics in list_rows(replace(report, relations=None))  # no label is Markdown
    ]
    description = ", ".join([f"On the {report.split} split", *report.caveats])
    if report.relations:
        description += ", for the target relations"
    if report.before_refit:
        description += ", before the refit"
    if report.warning:
        description += f". {report.warning}"
    key = "target-metrics" if report.relations else "metrics"
    create_table_artifact(rows, key=key, description=description)
