"""What a flow run has to train, and finding the earlier work that it can reuse or build on."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from mlflow import MlflowClient
from mlflow.entities.model_registry import ModelVersion

from kgeflow.data.changes import GraphChanges
from kgeflow.data.dataset import Dataset
from kgeflow.errors import InputError
from kgeflow.io.folders import Json
from kgeflow.models.folder import StoredModel, before_refit
from kgeflow.runtime.progress import log
from kgeflow.settings.fingerprint import request_fingerprint, settings_fingerprint
from kgeflow.settings.overrides import Overrides, flatten, section
from kgeflow.settings.schema import PublishSettings, RankerSettings
from kgeflow.tasks.registry import versions
from kgeflow.tasks.registry.client import mlflow_client, suppress_outage
from kgeflow.tasks.registry.tracking import FINGERPRINT_TAG
from kgeflow.tasks.store import paths
from kgeflow.tasks.store.champion import Champion
from kgeflow.tasks.store.datasets import IngestedSource
from kgeflow.tasks.store.leases import Lease
from kgeflow.training.checkpoint import CheckpointManager, checkpoints_of
from kgeflow.training.planning.plan import TrainingPlan, plan_training, plan_warm_start, shaped_like
from kgeflow.training.planning.resume import can_resume_here
from kgeflow.training.planning.warm_start import WarmStartSource


@dataclass(frozen=True)
class TrainingJob:
    """The inputs of one training, and its output once that is known. All are in the store."""

    name: str  # of the registered model
    request: str  # the fingerprint of the triples and the user's settings
    dataset: Path
    champion: Path | None = None  # whose ids it keeps, and which it may start from
    model: Path | None = None  # once training has started
    is_registered: bool = False  # `model` is a version already, so there is nothing to train
    is_experiment: bool = False  # it has the champion's own triples, and other settings
    refits: bool = False  # the trained model then learns the held-out triples too
    source: str | None = None  # its name, for people

    @property
    def predecessor(self) -> Path | None:
        """The model whose splits the dataset keeps, and which a warm start begins from.

        An experiment has the splits that the champion had before any refit, so that their metrics
        can be compared.
        """
        return (
            before_refit(self.champion) if self.champion and self.is_experiment else self.champion
        )

    def to_json(self) -> Json:
        """The job as notes and flow parameters store it.

        Folders go by their names, since machines may mount the store in different places.
        """
        return {
            "name": self.name,
            "request": self.request,
            "dataset": self.dataset.name,
            "parent": self.champion.name if self.champion else None,
            "model": self.model.name if self.model else None,
            "is_registered": self.is_registered,
            **({"is_experiment": True} if self.is_experiment else {}),
            **({"refits": True} if self.refits else {}),
            **({"source": self.source} if self.source else {}),
        }

    @classmethod
    def from_json(cls, stored: Json) -> Self:
        name = stored["name"]
        return cls(
            name=name,
            request=stored["request"],
            dataset=paths.dataset_folder(stored["dataset"]),
            champion=paths.model_folder(name, stored["parent"]) if stored.get("parent") else None,
            model=paths.model_folder(name, stored["model"]) if stored.get("model") else None,
            is_experiment=stored.get("is_experiment", False),
            refits=stored.get("refits", False),
            source=stored.get("source"),
        )

    def hold_folders(self, lease: Lease) -> None:
        for folder in (self.dataset, self.champion, self.model):
            if folder:
                lease.hold(folder)


def new_job(
    name: str,
    source: IngestedSource,
    champion: Champion | None,
    changes: GraphChanges | None,
    overrides: Overrides,
) -> TrainingJob:
    """The job of training on a source, whose graph has these `changes` since the champion's."""
    request = request_fingerprint(source.digest, overrides)
    refits = overrides.get("retrain.refit", bool(source.options.time))
    job = TrainingJob(name, request, source.dataset, refits=refits, source=source.name)
    if champion is None:
        return job
    model = StoredModel.open(champion.folder)
    if champion.settings:
        has_other_settings = champion.settings != settings_fingerprint(overrides)
    else:  # with the same triples, only new weights could make a new request of the same settings
        trained_with = dict(flatten(model.manifest))
        differs = any(trained_with.get(key, value) != value for key, value in overrides.items())
        has_other_settings = differs or not Dataset.open(source.dataset).is_weighted
    has_same_triples = changes is not None and changes.is_unchanged
    is_built_on = model.is_imported or model.is_extended  # whatever settings it came from
    is_experiment = has_same_triples and has_other_settings and not is_built_on
    return replace(job, champion=champion.folder, is_experiment=is_experiment)


def plan_job(job: TrainingJob, overrides: Overrides) -> TrainingPlan:
    """Plan a warm start from the champion where that is allowed and fits, or else a cold start."""
    dataset = Dataset.open(job.dataset)
    if job.is_experiment and "retrain.warm_start" not in overrides:
        log.info(
            "Starting cold: these are the champion's own triples, so this is an experiment with "
            "other settings. retrain.warm_start=true would start from the champion."
        )
        return plan_training(dataset, overrides)
    if not (job.predecessor and overrides.get("retrain.warm_start", True)):
        return plan_training(dataset, overrides)
    source = WarmStartSource.open(job.predecessor, dataset)
    if source.began_elsewhere:
        # Its shape is not kgeflow's default, and whoever registered it wants it built on.
        overrides = shaped_like(source, overrides)
    return plan_warm_start(dataset, overrides, source, stays_clean=not source.model.is_imported)


def find_earlier_work(
    job: TrainingJob, champion: Champion | None, overrides: Overrides, lease: Lease
) -> TrainingJob:
    """Complete a new job with its registered version or its started training, if it has one."""
    is_mlflow_down = champion is not None and champion.number is None
    if not is_mlflow_down and (model := _find_registered_model(job, overrides, lease)):
        return replace(job, model=model, is_registered=True)
    started = find_started_job(job.name, job.request, lease)
    return replace(started, source=job.source) if started else job


def start_job(job: TrainingJob, plan: TrainingPlan, lease: Lease) -> Path:
    """Choose the folder to train into, and note it for `find_started_job`.

    A job that was started before keeps its folder, even after a default has changed.
    """
    if job.model and can_resume_here(CheckpointManager(job.model), plan):
        model = job.model
    else:
        model = paths.model_folder(job.name, plan.fingerprint)
    lease.hold(model)
    paths.write_note(job.name, job.request, replace(job, model=model).to_json())
    return model


def find_started_job(name: str, request: str, lease: Lease) -> TrainingJob | None:
    """Find the training that was started for a request, if it has left work to go on from.

    A repeated run takes that job as it is, even if the champion has changed since.
    """
    try:
        job = TrainingJob.from_json(paths.read_note(name, request))
    except (KeyError, TypeError):  # there is no note, or it is damaged
        return None
    job.hold_folders(lease)
    has_inputs = job.dataset.exists() and (job.champion is None or job.champion.exists())
    has_output = job.model and (job.model.exists() or checkpoints_of(job.model).exists())
    return job if has_inputs and has_output else None


def _find_registered_model(job: TrainingJob, overrides: Overrides, lease: Lease) -> Path | None:
    with suppress_outage(), mlflow_client() as client:
        version = versions.find_version(client, job.name, {versions.REQUEST_TAG: job.request})
        if version := version or _find_by_resolved_settings(client, job, overrides, lease):
            log.info("%s was made from these triples with these settings", versions.uri_of(version))
            return versions.ensure_local_model(client, version, lease)
    return None


def _find_by_resolved_settings(
    client: MlflowClient, job: TrainingJob, overrides: Overrides, lease: Lease
) -> ModelVersion | None:
    """Find a cold start's version that has no request tag, or spelled the settings otherwise."""
    if job.refits:  # its version would have other tables than the training's
        return None
    with suppress(InputError):  # the store has no such model
        cold = plan_training(Dataset.open(job.dataset), overrides)
        folder = lease.hold(paths.model_folder(job.name, cold.fingerprint))
        if overrides.get("retrain.warm_start") and job.champion not in (None, folder):
            return None
        known_triples = section(overrides, "publish", PublishSettings).known_triples
        fingerprint = versions.version_fingerprints(StoredModel.open(folder))[known_triples]
        tags = {
            "auto": [versions.UNREFINED_TAG, FINGERPRINT_TAG],
            "true": [versions.UNREFINED_TAG],
            "false": [FINGERPRINT_TAG],
        }[section(overrides, "ranker", RankerSettings).enabled]
        return versions.find_version(client, job.name, dict.fromkeys(tags, fingerprint))
    return None
