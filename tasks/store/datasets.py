"""Reading a source into the store's datasets.

A flow run may read its source twice. The first reading knows no earlier model, so the same
triples always give it the same digest. The second keeps the ids of a model, and keeps the triples
that the model trained on out of the held-out splits.
"""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from kgeflow.data.dataset import DATASET, Dataset
from kgeflow.data.ingest.options import IngestOptions
from kgeflow.data.ingest.predecessor import Predecessor
from kgeflow.data.ingest.sources.files import Layout
from kgeflow.data.ingest.stage import Ingestion, locate_with_entities
from kgeflow.errors import InputError
from kgeflow.models.folder import MODEL, before_refit
from kgeflow.tasks.registry.names import source_name
from kgeflow.tasks.store.leases import Lease
from kgeflow.tasks.store.paths import dataset_folder, list_datasets

# Pipelines share a source's dataset, so one waits for another that is writing it.
INGESTION_TIMEOUT_SECONDS = 6 * 3600


@dataclass(frozen=True)
class IngestedSource:
    """A source's local files, and the dataset that the first reading made of them."""

    files: Layout
    options: IngestOptions
    dataset: Path
    digest: str  # of that dataset's triples
    name: str  # for people


def ingest_source(source: str, options: IngestOptions, lease: Lease) -> IngestedSource:
    """Read the source for the first time. The lease keeps what has to be downloaded."""
    previous = Predecessor.open(options.previous) if options.previous else None
    files = locate_with_entities(source, options.entities, lease.create_downloads(), options)
    dataset = _write_dataset(Ingestion(files, options, previous), lease)
    digest = DATASET.read_manifest(dataset)["digest"]
    return IngestedSource(files, options, dataset, digest, source_name(source))


def follow_champion(source: IngestedSource, champion: Path, lease: Lease) -> Path:
    """Return a dataset that keeps the champion's ids, unless the user named another predecessor."""
    if source.options.previous or _training_digest(champion) == source.digest:
        return source.dataset
    return _ingest_after(source, champion, lease)


def restore_dataset(source: IngestedSource, model: Path, lease: Lease) -> Path:
    """Return the dataset of a model that was trained on this source.

    If it was pruned, the model's own ids and training triples give the same one again.
    """
    digest = _training_digest(model)
    for folder in list_datasets():
        with suppress(InputError):
            if DATASET.read_manifest(folder)["digest"] == digest:
                Dataset.open(lease.hold(folder))  # to check that it is whole
                return folder
    return _ingest_after(source, before_refit(model), lease)


def _ingest_after(source: IngestedSource, model: Path, lease: Lease) -> Path:
    return _write_dataset(Ingestion(source.files, source.options, Predecessor.open(model)), lease)


def _write_dataset(ingestion: Ingestion, lease: Lease) -> Path:
    folder = lease.hold(dataset_folder(ingestion.fingerprint))
    return ingestion.write_to(folder, INGESTION_TIMEOUT_SECONDS).path


def _training_digest(model: Path) -> str | None:
    """The digest of the dataset that a model was trained on. An imported model has none."""
    return MODEL.read_manifest(model).get("dataset_digest")
