"""The report stage: a version's HTML report is written once, and is then part of its record."""

from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient

from kgeflow.errors import InputError
from kgeflow.evaluation.metrics import EvaluationReport
from kgeflow.io.atomic import scratch_dir
from kgeflow.models.folder import KNOWN_TRIPLES, REPORT
from kgeflow.reporting.page import VersionRecord, write_report
from kgeflow.runtime.progress import log
from kgeflow.tasks.registry import tracking
from kgeflow.tasks.registry.client import mlflow_client
from kgeflow.tasks.registry.decisions import Decision
from kgeflow.tasks.registry.descriptions import update_descriptions
from kgeflow.tasks.registry.differences import Differences, read_differences
from kgeflow.tasks.registry.packaging import FOLDER_IN_PACKAGE
from kgeflow.tasks.registry.publishing import RegisteredVersion
from kgeflow.tasks.registry.versions import ARTIFACT_PATH, ensure_local_model, version_at
from kgeflow.tasks.store.leases import Lease, take_lease


def ensure_report(
    version: RegisteredVersion,
    model: Path,
    dataset: Path,
    decision: Decision | None,
    metrics: EvaluationReport | None,
    target_metrics: EvaluationReport | None,
) -> Path:
    """Put the version's report in its model's folder: the one that its run has, or a new one."""
    with mlflow_client() as client, take_lease() as lease:
        if REPORT in tracking.list_files(client, version.run_id):
            with scratch_dir(model) as scratch:
                stored = client.download_artifacts(version.run_id, REPORT, str(scratch))
                return Path(stored).replace(model / REPORT)
        log.info("Writing the report")
        record = _read_record(client, version, decision, lease)
        page = write_report(model, dataset, record, metrics, target_metrics)
        client.log_artifact(version.run_id, str(page))
        update_descriptions(client, version.name, version.number)
    return page


def _read_record(
    client: MlflowClient, version: RegisteredVersion, decision: Decision | None, lease: Lease
) -> VersionRecord:
    # Those on record, since for a repeat the champion is another than when it was made.
    differences = read_differences(client, version.run_id) or Differences(None, None, None)
    champion = decision.champion if decision else differences.champion
    folder = None
    if champion:
        with suppress(InputError):  # it was deleted since
            earlier = version_at(client, f"models:/{version.name}/{champion}")
            folder = ensure_local_model(client, earlier, lease)
    packaged = tracking.list_files(client, version.run_id, f"{ARTIFACT_PATH}/{FOLDER_IN_PACKAGE}")
    return VersionRecord(
        title=f"{version.name}, version {version.number}",
        source=tracking.source_of(client.get_run(version.run_id)),
        is_held=decision is not None and not decision.promoted,
        gate_reason=decision.reason if decision else None,
        champion=champion,
        champion_folder=folder,
        changes=differences.changes,
        drift=differences.drift,
        shows_triples=KNOWN_TRIPLES in packaged,
    )
