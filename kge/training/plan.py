"""Everything about a training run that is decided before it starts."""

from dataclasses import dataclass
from pathlib import Path

from kgeflow.data.dataset import Dataset
from kgeflow.data.partition import Partition, partition
from kgeflow.models.folder import MODEL
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.given import Given
from kgeflow.settings.schema import Settings
from kgeflow.storage import PathLike, fingerprint_of


@dataclass(frozen=True)
class Plan:
    dataset: Path
    settings: Settings
    partition: Partition
    fingerprint: str  # of the dataset's triples and the settings


def plan_training(dataset_folder: PathLike, given: Given) -> Plan:
    dataset = Dataset.open(dataset_folder)
    size = GraphSize(
        int(dataset.entities.active.sum()), dataset.sizes["train"], dataset.sizes["valid"]
    )
    settings = resolve(given, size)
    relation_sizes = dataset.relations.train_degree.tolist()
    parts = partition(relation_sizes, settings.train.workers, settings.partition.strategy)
    fingerprint = fingerprint_of([MODEL.version, dataset.digest, settings.for_training()])
    return Plan(dataset.path, settings, parts, fingerprint)
