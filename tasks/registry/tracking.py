"""The MLflow run of a model: opening and ending it, and logging to it.

A model has one MLflow run, however many attempts it takes to train and to publish it.
"""

import json
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, fields
from functools import cache
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from typing import TypeVar

from mlflow import MlflowClient
from mlflow.entities import Dataset as MlflowDataset
from mlflow.entities import DatasetInput, InputTag, Metric, Param, Run, RunTag
from mlflow.exceptions import MlflowException
from pydantic import TypeAdapter

from kgeflow.data.ingest.report import IngestReport, leaked_share
from kgeflow.errors import InputError
from kgeflow.evaluation.metrics import EvaluationReport, Metrics
from kgeflow.io.folders import Json, fingerprint_of
from kgeflow.io.home import home
from kgeflow.models.folder import MODEL, StoredModel, read_history
from kgeflow.settings.overrides import Overrides, flatten
from kgeflow.settings.schema import FIELDS
from kgeflow.tasks.markdown import is_unedited
from kgeflow.tasks.registry.addresses import is_bare_database, is_mlflow_embedded
from kgeflow.tasks.registry.client import mlflow_client, suppress_outage
from kgeflow.tasks.store.paths import store_root

TRAINING_TAG = "training_fingerprint"  # of the triples and the resolved settings
FINGERPRINT_TAG = "fingerprint"  # of the version, once the run holds one
REFIT_TAG = "refit_fingerprint"  # if the model went on to learn the held-out triples
REFINED_TAG = "refined_fingerprint"  # if it then got a second stage
FOLDER_TAGS = (REFINED_TAG, REFIT_TAG, TRAINING_TAG)  # each names a folder; the version's is first
DATASET_TAG = "dataset_digest"
LEAKED_TAG = "leaked_share"
START_TAG = "start"
FLOW_RUN_TAG = "prefect_flow_run_id"
NAME_TAG = "mlflow.runName"
NOTE_TAG = "mlflow.note.content"  # the run's description
EVALUATION_PREFIX = "evaluation"  # of the files that hold them
# Without this, MLflow's UI opens on the pages for language models.
EXPERIMENT_TAGS = {"mlflow.experimentKind": "custom_model_development"}

MAX_DIGEST_LENGTH = 32  # MLflow's field is too short for a SHA-256, so a tag has the whole of it
MAX_SOURCE_LENGTH = 300
METRIC_NAMES = [field.name for field in fields(Metrics) if field.name != "queries"]

Point = tuple[str, float, int]  # a metric's name, its value and the step
Record = TypeVar("Record")


def open_run(client: MlflowClient, name: str, fingerprint: str, tags: dict[str, str]) -> Run:
    """Reopen the run of earlier attempts at the training with this fingerprint, or create one."""
    experiment = _ensure_experiment(client, name)
    for run in client.search_runs([experiment], f"tags.{TRAINING_TAG} = '{fingerprint}'"):
        # A run that holds another version of the same training is left alone.
        if run.data.tags.get(FINGERPRINT_TAG) in (None, tags.get(FINGERPRINT_TAG)):
            client.update_run(run.info.run_id, "RUNNING")
            for key, value in tags.items():
                if key != NOTE_TAG or is_unedited(run.data.tags.get(NOTE_TAG)):
                    client.set_tag(run.info.run_id, key, value)
            return client.get_run(run.info.run_id)
    return client.create_run(experiment, tags={NAME_TAG: name, **tags, TRAINING_TAG: fingerprint})


def end_run(client: MlflowClient, run: Run, error: BaseException | None = None) -> None:
    """Mark a run as finished, as failed after an error, or as killed after Ctrl-C or a signal."""
    if error is None:
        status = "FINISHED"
    elif isinstance(error, Exception):
        status = "FAILED"
    else:
        status = "KILLED"
    with suppress(MlflowException):  # or it would fail good work, or hide the real error
        client.set_terminated(run.info.run_id, status)


def end_open_runs(name: str, flow_run_id: str, status: str) -> None:
    """End the runs that a flow run left open. They are found by tag, as its process may be gone."""
    with suppress_outage(), mlflow_client() as client:
        if experiment := client.get_experiment_by_name(_experiment_name(name)):
            left_open = f"tags.{FLOW_RUN_TAG} = '{flow_run_id}' and attributes.status = 'RUNNING'"
            for run in client.search_runs([experiment.experiment_id], left_open):
                client.set_terminated(run.info.run_id, status)


def log_dataset(client: MlflowClient, run: Run, dataset: IngestReport, source: str | None) -> None:
    """Log the dataset under the name of its source, unless the run has it already."""
    if source_of(run):
        return
    source = (source or str(dataset.path))[-MAX_SOURCE_LENGTH:]
    counts = {"entities": dataset.entities, "relations": dataset.relations, **dataset.triples}
    record = MlflowDataset(
        name=source,
        digest=dataset.digest[:MAX_DIGEST_LENGTH],
        source_type="local",
        source=json.dumps({"uri": source}),
        profile=json.dumps(counts | {"folder": str(dataset.path)}),
    )
    context = InputTag("mlflow.data.context", "training")
    client.set_tag(run.info.run_id, DATASET_TAG, dataset.digest)
    client.set_tag(run.info.run_id, LEAKED_TAG, leaked_share(dataset))
    client.log_inputs(run.info.run_id, [DatasetInput(record, [context])])


def source_of(run: Run) -> str | None:
    """The name of the run's source. An earlier release called every one "graph"."""
    names = [each.dataset.name for each in run.inputs.dataset_inputs] if run.inputs else []
    return next((name for name in names if name != "graph"), None)


def log_training(client: MlflowClient, run_id: str, model: StoredModel) -> None:
    """Log how a model started, its manifest, and what the run lacks of its curves and settings."""
    client.log_artifact(run_id, str(model.path / MODEL.manifest))
    client.set_tag(run_id, START_TAG, _start_of(model))
    if not model.is_imported:
        log_new_points(client, run_id, _training_points(model))
    log_settings(client, run_id, dict(flatten(model.manifest)))


def log_settings(client: MlflowClient, run_id: str, settings: Overrides) -> None:
    """Log settings as parameters. Those cannot change, so a later attempt's value is a tag."""
    logged = client.get_run(run_id).data.params
    texts = {key: str(own) for key, own in settings.items() if key in FIELDS and own is not None}
    new = [Param(key, text) for key, text in texts.items() if key not in logged]
    changed = [RunTag(key, text) for key, text in texts.items() if logged.get(key, text) != text]
    client.log_batch(run_id, params=new, tags=changed)


def log_evaluation(client: MlflowClient, run_id: str, report: EvaluationReport) -> None:
    """Log an evaluation, unless the run has one of its kind already.

    The names carry the report's caveats, as in `test_sampled_mrr`, so that no chart mixes kinds.
    One of only the target relations has `target` in its names.
    """
    kinds = [*["target"] * bool(report.relations), *report.caveats]
    prefix = "_".join([report.split, *kinds])
    if f"{prefix}_mrr" not in client.get_run(run_id).data.metrics:
        file = "_".join([EVALUATION_PREFIX, *kinds]) + ".json"  # with the metrics by relation
        client.log_dict(run_id, asdict(report), file)
        if report.before_refit:
            client.set_tag(run_id, "metrics_of", "the tables from before the refit")
        log_points(client, run_id, _evaluation_points(report, prefix))


def read_evaluation(client: MlflowClient, run_id: str) -> EvaluationReport | None:
    """The run's evaluation that matters most: of any target relations, with the fewest caveats."""
    files = [file for file in list_files(client, run_id) if file.startswith(EVALUATION_PREFIX)]
    if not files:
        return None
    best = min(files, key=lambda file: ("_target" not in file, file.count("_")))
    return read_json(client, run_id, best, EvaluationReport)


def list_files(client: MlflowClient, run_id: str, folder: str | None = None) -> list[str]:
    """The names of a run's artifacts, or of those in one of its folders."""
    return [PurePosixPath(file.path).name for file in client.list_artifacts(run_id, folder)]


def read_json(client: MlflowClient, run_id: str, file: str, kind: type[Record]) -> Record | None:
    """Read an artifact back into the dataclass that it was written from, if the run has it."""
    if file not in list_files(client, run_id):
        return None
    with TemporaryDirectory() as scratch:
        stored = Path(client.download_artifacts(run_id, file, scratch)).read_bytes()
    return TypeAdapter(kind).validate_json(stored)


def _start_of(model: StoredModel) -> str:
    if model.is_extended:
        return "extended"
    if model.is_imported:
        return "imported"
    return "warm" if model.lineage else "cold"


def _experiment_name(name: str) -> str:
    return f"kgeflow/{name}"  # apart from other teams' experiments, and from MLflow's "Default"


def _ensure_experiment(client: MlflowClient, name: str) -> str:
    """Return the id of a model's experiment, which is created if it is missing."""
    title = _experiment_name(name)
    experiment = client.get_experiment_by_name(title)
    if experiment is None:
        # Left to itself, MLflow would put artifacts under the working directory.
        root = home() if is_mlflow_embedded() else store_root()
        location = (root / "artifacts" / name).as_uri() if is_bare_database() else None
        try:
            return str(client.create_experiment(title, location, EXPERIMENT_TAGS))
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            return _ensure_experiment(client, name)  # another run was quicker
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The MLflow experiment {title!r} was deleted. Restore it, or choose another --name."
        )
    return str(experiment.experiment_id)


def curve_points(curves: Json) -> Iterator[Point]:
    for point in curves["training"]:
        yield "train_loss", point["loss"], point["step"]
    for point in curves["validation"]:
        for name in METRIC_NAMES:
            yield f"valid_{name}", point[name], point["step"]


def _training_points(model: StoredModel) -> Iterator[Point]:
    yield from curve_points(read_history(model.path))
    report = model.manifest["report"]
    for phase, seconds in report["phase_seconds"].items():
        yield f"{phase}_seconds", seconds, 0
    for name in ("steps", "seconds", "triples_per_second", "best_step", "validation_seconds"):
        yield f"train_{name}", report[name], 0
    for index, worker in enumerate(report.get("workers", ())):  # older models have none
        for name in ("triples_per_second", "waiting_seconds"):
            yield f"worker_{index}/{name}", worker[name], 0


def _evaluation_points(report: EvaluationReport, prefix: str) -> Iterator[Point]:
    groups: dict[str, Metrics] = {f"{prefix}_": report}
    groups |= {f"{prefix}_{side}/": metrics for side, metrics in report.by_side.items()}
    if report.baseline:
        groups[f"{prefix}_baseline_"] = report.baseline
    if report.embeddings:
        groups[f"{prefix}_embeddings_"] = report.embeddings
    if report.relations:
        for label, metrics in report.by_relation.items():
            groups[f"{prefix}_relation/{_metric_word(label)}/"] = metrics
    for start, metrics in groups.items():
        yield from ((start + name, getattr(metrics, name), 0) for name in METRIC_NAMES)


def _metric_word(label: str) -> str:
    """A label as MLflow allows it in a name. A hash keeps those apart that had to change."""
    word = re.sub(r"[^\w-]+", "_", label).strip("_")[-100:]
    return word if word == label else f"{word}-{fingerprint_of(label)[:6]}"


def log_points(client: MlflowClient, run_id: str, points: Iterable[Point]) -> None:
    milliseconds = int(time.time() * 1000)
    metrics = [Metric(name, value, milliseconds, step) for name, value, step in points]
    client.log_batch(run_id, metrics=metrics)


def log_new_points(client: MlflowClient, run_id: str, points: Iterable[Point]) -> None:
    """Log the points at whose steps the run has no value yet."""
    logged = client.get_run(run_id).data.metrics

    @cache
    def steps_of(name: str) -> set[int]:
        history = client.get_metric_history(run_id, name) if name in logged else []
        return {point.step for point in history}

    new = [(name, value, step) for name, value, step in points if step not in steps_of(name)]
    log_points(client, run_id, new)
