"""A training's plan: its resolved settings, its partition and its fingerprint."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

from kgeflow.data.dataset import Dataset
from kgeflow.data.partition import Partition, partition
from kgeflow.errors import InputError
from kgeflow.io.folders import Json, PathLike, absolute, fingerprint_of
from kgeflow.models.folder import MODEL
from kgeflow.models.labels import DESCRIPTION, NAME, TYPE
from kgeflow.models.scorer import Scorer
from kgeflow.runtime.progress import log
from kgeflow.settings.derived import GraphSize
from kgeflow.settings.fingerprint import hashed_settings, named_contents
from kgeflow.settings.hardware import shard_over_hosts
from kgeflow.settings.overrides import LENGTHS, Overrides, merge_overrides
from kgeflow.settings.schema import Settings
from kgeflow.settings.trials import wider_dim
from kgeflow.training.planning.memory import MemoryEstimate
from kgeflow.training.planning.placement import resolve_and_place
from kgeflow.training.planning.warm_start import DIM, WEIGHT, WarmStartSource
from kgeflow.training.tables import scorer_for

if TYPE_CHECKING:
    from kgeflow.data.known_false import KnownFalse

# A warm start's length, as a share of a cold one's.
MIN_WARM_SHARE = 1 / 8
WARM_SHARE_PER_NEW_SHARE = 2  # so a graph that is half new is trained in full

SHAPE = ("model.name", DIM, "model.gamma", "model.reciprocal")
WEIGHT_DEPENDS_ON = ("loss.name", "regularizer.name", "regularizer.over", "regularizer.power")

NEEDED_ATTRIBUTES = {
    "negatives.typed": [TYPE],
    "evaluation.typed": [TYPE],
    "text.encoder": [DESCRIPTION, NAME],
}


@dataclass(frozen=True)
class TrainingPlan:
    """Everything about a training that is decided before it starts."""

    dataset: Dataset
    graph: GraphSize
    overrides: Overrides  # the settings that the user gave
    settings: Settings  # all of them, resolved
    partition: Partition
    fingerprint: str  # of the triples and the settings, and of a warm start's model
    warm_start: WarmStartSource | None = None
    lineage: Json | None = None  # what the model will record of its warm start

    @classmethod
    def from_json(cls, stored: Json, dataset: Dataset) -> Self:
        """Rebuild a plan in another process. Nothing is derived again from its hardware."""
        settings = Settings.model_validate(stored["settings"])
        source = stored["warm_start"]
        return cls(
            dataset=dataset,
            graph=size_of(dataset, settings.target.relations),
            overrides=stored["overrides"],
            settings=settings,
            partition=_partition(dataset, settings),
            fingerprint=stored["fingerprint"],
            warm_start=WarmStartSource.open(source, dataset) if source else None,
            lineage=stored["lineage"],
        )

    def to_json(self) -> Json:
        """The plan as plain data, without its dataset."""
        return {
            "overrides": self.overrides,
            "settings": self.settings.model_dump(),
            "fingerprint": self.fingerprint,
            "warm_start": str(self.warm_start.model.path) if self.warm_start else None,
            "lineage": self.lineage,
        }

    @cached_property
    def scorer(self) -> Scorer:
        return scorer_for(self.settings, len(self.dataset.relations))

    @cached_property
    def known_false(self) -> "KnownFalse | None":
        if not (file := self.settings.negatives.known_false):
            return None
        from kgeflow.data.known_false import KnownFalse  # the readers are slow to import

        return KnownFalse.read(absolute(file), self.dataset)

    @property
    def memory(self) -> MemoryEstimate:
        return MemoryEstimate(self.settings, self.dataset, is_warm=bool(self.lineage))

    @property
    def uses_weights(self) -> bool:
        return self.dataset.is_weighted and self.settings.loss.edge_weights

    @property
    def has_derived_length(self) -> bool:
        return self.overrides.keys().isdisjoint(LENGTHS)

    @property
    def length_share(self) -> float:
        """The run's length, as a share of a default cold start's.

        What a warm start's ancestors left undone of that counts too, as the rows must still move.
        """
        train = self.settings.train
        triples = self.graph.train_triples
        epochs = train.length_for(triples) / train.steps_per_epoch(triples)
        earlier = self.warm_start.epochs if self.warm_start else None
        cold = self.graph.default_epochs(self.settings.flat())
        left_undone = 0 if earlier is None else cold - earlier
        return max(epochs, left_undone) / cold

    @property
    def wider_dim(self) -> int | None:
        """A larger `model.dim` that a trial will try, if any."""
        may_widen = self.settings.train.trials >= 2 and DIM not in self.overrides
        dim = wider_dim(self.settings, self.graph) if may_widen else None
        return dim if dim and self.memory.changed({DIM: dim}).fits else None


def plan_run(dataset: Dataset, overrides: Overrides, warm_start: PathLike | None) -> TrainingPlan:
    """Plan what `kgeflow.train` is asked for: a cold start, or a warm one from a model's folder."""
    if warm_start is None:
        return plan_training(dataset, overrides)
    source = WarmStartSource.open(warm_start, dataset)
    return plan_warm_start(dataset, shaped_like(source, overrides), source, stays_clean=False)


def plan_training(dataset: Dataset, *layers: Overrides, is_warm: bool = False) -> TrainingPlan:
    """Plan a cold start. A later layer of settings overrides an earlier one.

    If it `is_warm`, room is left in memory for the model that it will be given to start from.
    """
    overrides = shard_over_hosts(merge_overrides(*layers))
    size = size_of(dataset, overrides.get("target.relations"))
    settings = resolve_and_place(overrides, size, dataset, is_warm)
    _check_attributes(settings, dataset)
    # What trials may change depends on which settings were given, and not only on their values.
    fixed = sorted(overrides.keys() & {DIM, WEIGHT, *LENGTHS}) if settings.train.trials else []
    hashed = [hashed_settings(settings), *fixed, *named_contents(settings.flat()).values()]
    fingerprint = fingerprint_of([MODEL.version, dataset.digest, *hashed])
    parts = _partition(dataset, settings)
    return TrainingPlan(dataset, size, overrides, settings, parts, fingerprint)


def plan_warm_start(
    dataset: Dataset, overrides: Overrides, source: WarmStartSource, stays_clean: bool
) -> TrainingPlan:
    """Plan a shorter run from `source`'s rows. If they don't fit, log why and plan a cold start.

    If the source has trained on held-out triples, the run either `stays_clean` by starting cold, or
    marks its metrics as contaminated.
    """
    cold = plan_training(dataset, overrides)
    tuned = _inherited_tuning(source, cold)
    defaults = tuned | _warm_length(source, cold) | {"train.lr_decay_share": 1}
    warm = plan_training(dataset, defaults, overrides, {"train.trials": 0}, is_warm=True)
    if reason := source.mismatch(warm.scorer) or (stays_clean and source.contamination):
        log.warning("Starting cold, not from %s: %s", source.model.path, reason)
        return cold
    log.info("Starting warm from %s", source.model.path)
    if source.contamination:
        log.warning("The metrics will be marked as contaminated: %s", source.contamination)
    return replace(
        warm,
        overrides=overrides,
        fingerprint=fingerprint_of([warm.fingerprint, source.digest]),
        warm_start=source,
        lineage=source.lineage | {"tuned": tuned},
    )


def shaped_like(source: WarmStartSource, overrides: Overrides) -> Overrides:
    """Add the source's model and width to `overrides`, unless they ask for another model."""
    if overrides.get("model.name") not in (None, source.settings["model.name"]):
        return overrides
    return {key: source.settings[key] for key in SHAPE} | overrides


def size_of(dataset: Dataset, targets: Sequence[str] | None = None) -> GraphSize:
    """Count a dataset. With `targets`, only those relations' held-out triples count."""
    return GraphSize(
        entities=int(dataset.entities.active.sum()),
        train_triples=dataset.sizes["train"],
        valid_triples=dataset.split("valid", targets).size,
        test_triples=dataset.split("test", targets).size,
    )


def _partition(dataset: Dataset, settings: Settings) -> Partition:
    relation_sizes = dataset.relations.train_degree.tolist()
    return partition(relation_sizes, settings.train.workers, settings.partition.strategy)


def _inherited_tuning(source: WarmStartSource, cold: TrainingPlan) -> Overrides:
    """What the source's trials chose, where it still applies. A warm start runs no trials."""
    settings = cold.settings.flat()
    applies = {
        DIM: source.tuned.get(DIM) == 2 * cold.settings.model.dim,
        WEIGHT: all(source.settings.get(key) == settings[key] for key in WEIGHT_DEPENDS_ON),
    }
    return {
        key: value
        for key, value in source.tuned.items()
        if applies[key] and key not in cold.overrides
    }


def _warm_length(source: WarmStartSource, cold: TrainingPlan) -> Overrides:
    """A warm start is longer if much of the graph is new, or if its source was cut short."""
    train = cold.settings.train
    if not cold.has_derived_length or not train.epochs:
        return {}
    left_undone = 0 if source.epochs is None else 1 - source.epochs / train.epochs
    share = min(1, max(MIN_WARM_SHARE, WARM_SHARE_PER_NEW_SHARE * source.new_share, left_undone))
    steps = math.ceil(share * train.length_for(cold.graph.train_triples))
    if share == MIN_WARM_SHARE and train.validate_every:
        # It is too short to overfit, so it is validated only at its end.
        return {"train.steps": steps, "train.validate_every": steps}
    return {"train.steps": steps}


def _check_attributes(settings: Settings, dataset: Dataset) -> None:
    """Refuse now, and not after the training, a setting that needs what the entities lack."""
    values = settings.flat()
    for key, columns in NEEDED_ATTRIBUTES.items():
        if values[key] and dataset.entities.attributes.keys().isdisjoint(columns):
            raise InputError(
                f"Setting {key} needs a {' or a '.join(columns)} for the entities, and the dataset "
                "has none. Ingest the graph with --entities FILE."
            )
