"""Everything about a training run that is decided before it starts."""

from dataclasses import dataclass
from pathlib import Path

from kgeflow.data.dataset import SPLITS, Dataset
from kgeflow.data.partition import Partition, partition
from kgeflow.models.folder import MODEL
from kgeflow.settings.derived import GraphSize, resolve, wider_dim
from kgeflow.settings.given import LENGTHS, Given, layered
from kgeflow.settings.schema import Settings
from kgeflow.storage import PathLike, fingerprint_of


@dataclass(frozen=True)
class Plan:
    dataset: Path
    dataset_digest: str
    graph: GraphSize
    given: Given
    settings: Settings
    partition: Partition
    fingerprint: str  # of the dataset's triples and the settings

    @property
    def has_derived_length(self) -> bool:
        return self.given.keys().isdisjoint(LENGTHS)

    @property
    def wider_dim(self) -> int | None:
        """A width that the trials will try."""
        is_open = self.settings.train.trials >= 2 and "model.dim" not in self.given
        return wider_dim(self.settings, self.graph) if is_open else None


def plan_training(dataset_folder: PathLike, *layers: Given) -> Plan:
    dataset, given = Dataset.open(dataset_folder), layered(*layers)
    size = GraphSize(int(dataset.entities.active.sum()), *(dataset.sizes[s] for s in SPLITS))
    settings = resolve(given, size)
    relation_sizes = dataset.relations.train_degree.tolist()
    parts = partition(relation_sizes, settings.train.workers, settings.partition.strategy)
    # What trials may change depends on what was given, and not only on the values.
    fixed = (
        sorted(given.keys() & {"model.dim", "regularizer.weight", *LENGTHS})
        if settings.train.trials
        else []
    )
    fingerprint = fingerprint_of([MODEL.version, dataset.digest, settings.deciding(), *fixed])
    return Plan(dataset.path, dataset.digest, size, given, settings, parts, fingerprint)
