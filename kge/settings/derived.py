"""Deriving the settings that the user left unset, to suit those that were given and the graph.

Each `_derive_` function fills in `values`, a flat dict by dotted key, and leaves alone what is
there already. Nothing here depends on a clock or on free memory.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from kgeflow.errors import InputError
from kgeflow.optimizers import OPTIMIZERS
from kgeflow.settings.hardware import check_devices, derive_devices, derive_execution, uses_gpus
from kgeflow.settings.installed_models import find_model
from kgeflow.settings.model_defaults import ModelDefaults, defaults_for
from kgeflow.settings.overrides import LENGTHS, Overrides, nest, section
from kgeflow.settings.schema import FIELDS, EvaluationSettings, Settings, steps_per_epoch

Number = TypeVar("Number", int, float)

# A model's defaults were tuned for softmax and N3. These factors adapt them to other choices.
NON_SOFTMAX_LR_FACTOR = 0.8
NON_SOFTMAX_WEIGHT_FACTOR = 0.1  # the other losses' gradients are far smaller beside the penalty's
REGULARIZER_WEIGHT_FACTORS = {"n3": 1, "lp": 0.2}

# With fewer entities for each negative, a uniform draw, which never repeats one, is nearly exact.
MIN_ENTITIES_PER_STRATIFIED_NEGATIVE = 4

MAX_SPARSENESS = 2
MIN_VALID_TRIPLES_FOR_TRIALS = 100

MAX_SCORES_FOR_FULL_RANKING = 5e9  # FB15k's test split takes 2e9
MIN_RANKED_TRIPLES = 1000  # when only a sample of a split is ranked


@dataclass(frozen=True)
class GraphSize:
    """The counts that the derived settings depend on."""

    entities: int
    train_triples: int
    valid_triples: int
    test_triples: int = 0

    @property
    def sparseness(self) -> float:
        """How few of its pairs of entities the graph links: from 0.1 to 2, and 1 for one in 800."""
        return _clamp(self.entities / math.sqrt(800 * self.train_triples), 0.1, MAX_SPARSENESS)

    @property
    def full_epochs(self) -> int:
        """A cold start with uniform negatives: from 10 to 80 epochs, and more for fewer triples."""
        return _clamp(3_300_000 // self.train_triples, 10, 80)

    @property
    def short_epochs(self) -> int:
        """What stratified negatives need, which is more where an entity has few triples."""
        degree = 2 * self.train_triples / self.entities
        epochs = max(1_200_000 // self.train_triples, int(43 / math.sqrt(degree)))
        return _clamp(epochs, 5, self.full_epochs)

    def default_epochs(self, values: Overrides) -> int:
        """The length of a cold start with these settings.

        An epoch teaches less with a GPU's larger batches, or with negatives from a few buckets.
        """
        is_bucketed = values["train.tables"] == "disk" and values.get("train.buckets", 1) > 1
        is_short = values["negatives.sampler"] == "stratified" and not (
            uses_gpus(values) or is_bucketed
        )
        epochs = self.short_epochs if is_short else self.full_epochs
        return round(defaults_for(values["model.name"]).length_factor * epochs)


class LargeBatches(NamedTuple):
    """The limits within which batches may grow past a model's usual size."""

    max_size: int
    min_per_pass: int  # over the triples; with fewer, the usual epochs would be too few updates

    def size_for(self, graph: GraphSize, least: int) -> int:
        affordable = graph.train_triples // self.min_per_pass // 500 * 500
        return _clamp(affordable, least, self.max_size)


STRATIFIED_BATCHES = LargeBatches(max_size=1000, min_per_pass=250)
GPU_BATCHES = LargeBatches(max_size=8000, min_per_pass=125)  # which repay a step's fixed cost


def check_consistent(overrides: Overrides) -> None:
    """Refuse settings that are valid one by one and impossible together."""
    name = overrides.get("model.name", FIELDS["model.name"].default)
    dim = overrides.get("model.dim", 0)
    parts = find_model(name).parts
    if dim % parts:
        raise InputError(
            f"Setting model.dim cannot be {dim}: {name} cuts a row into {parts} equal parts. "
            f"Use {dim + -dim % parts}."
        )
    check_devices(overrides)
    if overrides.get("evaluation.plus_by_degree") and not overrides.get("evaluation.candidates"):
        raise InputError(
            "Setting evaluation.plus_by_degree adds to sampled candidates, and without any, all "
            "entities are ranked. Give evaluation.candidates too."
        )
    if overrides.get("negatives.typed") and overrides.get("negatives.from_batch"):
        raise InputError(
            "Settings negatives.typed and negatives.from_batch cannot both be set: a batch that is "
            "sorted by type is no fair sample of the answers. Unset one."
        )
    for key in ("negatives.typed", "negatives.from_batch"):
        if overrides.get(key) and overrides.get("negatives.sampler") == "stratified":
            raise InputError(
                f"Setting negatives.sampler cannot be 'stratified' with {key}, which adds to "
                "uniform negatives. Unset one."
            )
    if overrides.get("train.trials") and "train.max_seconds" in overrides:
        raise InputError(
            "Settings train.trials and train.max_seconds cannot both be set: trials that a clock "
            "cuts short cannot be compared. Give train.steps or train.epochs instead of the limit."
        )
    optimizer = OPTIMIZERS[overrides.get("train.optimizer", FIELDS["train.optimizer"].default)]
    if optimizer.is_per_use and overrides.get("regularizer.over") == "tables":
        raise InputError(
            f"Setting regularizer.over cannot be 'tables' with {optimizer.name}, which updates "
            "only the rows in use. Set regularizer.over=rows, or train.optimizer=row_adagrad."
        )


def resolve(overrides: Overrides, graph: GraphSize) -> Settings:
    """Complete the user's settings. Each step may read what the steps before it have derived."""
    check_consistent(overrides)
    values = _fixed_defaults() | overrides
    defaults = defaults_for(values["model.name"])
    _derive_model(values, defaults)
    _derive_loss_and_lr(values, defaults)
    derive_devices(values)
    _derive_negatives(values, defaults, graph)
    _derive_batches(values, defaults, graph)
    _derive_regularizer(values, defaults, graph)
    _derive_schedule(values, graph)
    _derive_trials(values, overrides, defaults, graph)
    derive_execution(values, graph.train_triples)
    _derive_evaluation(values, graph)
    settings = Settings.model_validate(nest(values))
    if settings.train.is_sharded and settings.touches_every_row:
        raise InputError(
            "Under torchrun, a step cannot touch every row, as train.optimizer=dense_adam and "
            "regularizer.over=tables do. Use train.optimizer=adam and regularizer.over=triples."
        )
    if settings.train.is_bucketed and settings.needs_whole_graph:
        raise InputError(
            f"Setting train.buckets cannot be {settings.train.buckets}: a step needs the whole "
            "graph with negatives.mask_known, loss.subsampling, train.optimizer=dense_adam or "
            "regularizer.over=tables. Unset those, or the buckets."
        )
    return settings


def evaluation_settings_for(
    trained_with: Overrides, overrides: Overrides, graph: GraphSize
) -> EvaluationSettings:
    """Derive how to evaluate a model that is trained already, from its settings and the user's."""
    values = _fixed_defaults()
    values |= {key: value for key, value in overrides.items() if key.startswith("evaluation.")}
    values |= {key: trained_with[key] for key in (*LENGTHS, "train.batch_size", "negatives.count")}
    _derive_evaluation(values, graph)
    return section(values, "evaluation", EvaluationSettings)


def rounded(value: float) -> float:
    """Round to three significant digits, so that a derived setting is easy to read and copy."""
    return float(f"{value:.3g}")


def _fixed_defaults() -> Overrides:
    """The defaults that the schema gives, which depend on nothing."""
    return {key: field.default for key, field in FIELDS.items() if not field.is_required()}


def _derive_model(values: Overrides, defaults: ModelDefaults) -> None:
    """A distance model starts uniform within ±ρ, and any other starts normal and near zero."""
    definition = find_model(values["model.name"])
    dim = values.setdefault("model.dim", defaults.dim)
    gamma = values.setdefault("model.gamma", defaults.gamma)
    values.setdefault("model.init", "uniform" if definition.comparator.is_distance else "normal")
    if values["model.init"] == "uniform":
        values.setdefault("model.init_scale", definition.embedding_range(dim, gamma))
    else:
        values.setdefault("model.init_scale", 1e-3)


def _derive_loss_and_lr(values: Overrides, defaults: ModelDefaults) -> None:
    """The learning rate is the model's own, scaled for the optimiser, the loss and ρ."""
    definition = find_model(values["model.name"])
    loss = values.setdefault("loss.name", defaults.loss)
    values.setdefault("loss.adversarial_temperature", defaults.temperature)

    lr = defaults.lr * OPTIMIZERS[values["train.optimizer"]].lr_scale
    if defaults.loss == "softmax" and loss != "softmax":
        lr *= NON_SOFTMAX_LR_FACTOR
    if defaults.is_lr_in_ranges:
        lr *= definition.embedding_range(values["model.dim"], values["model.gamma"])
    values.setdefault("train.lr", rounded(lr))

    # A matrix that starts as the identity learns slowly, so that it keeps that good start.
    is_identity = values["model.projection_init"] == "identity"
    values.setdefault("train.matrix_lr_share", defaults.matrix_lr_share if is_identity else 1)


def _derive_negatives(values: Overrides, defaults: ModelDefaults, graph: GraphSize) -> None:
    """Negatives grow with the square root of the entities. A given number is drawn uniformly."""
    is_left_open = not any(
        values.get(f"negatives.{key}") for key in ("count", "from_batch", "typed")
    )
    # From 0.5 to 4, in steps of 0.5.
    count_factor = _clamp(round(2 * math.sqrt(graph.entities / 16_000)), 1, 8) / 2
    negatives = int(count_factor * defaults.negatives)
    count = values.setdefault("negatives.count", min(negatives, graph.entities))

    has_many_entities = graph.entities >= MIN_ENTITIES_PER_STRATIFIED_NEGATIVE * count
    # Only the softmax corrects for how often an entity is drawn.
    may_stratify = is_left_open and has_many_entities and values["loss.name"] == "softmax"
    values.setdefault("negatives.sampler", defaults.sampler if may_stratify else "uniform")


def _derive_batches(values: Overrides, defaults: ModelDefaults, graph: GraphSize) -> None:
    """Batches grow with the triples: further with stratified negatives, and furthest on a GPU."""
    size = _clamp(graph.train_triples // 25_000 * 500, 250, defaults.batch_size)
    if uses_gpus(values):
        size = GPU_BATCHES.size_for(graph, least=size)
    elif values["negatives.sampler"] == "stratified":
        size = STRATIFIED_BATCHES.size_for(graph, least=size)
    batch_size = values.setdefault("train.batch_size", size)
    values.setdefault("partition.strategy", defaults.partition)

    # A chunk doubles for large batches, and again where its negatives cross the network.
    doublings = (size > defaults.batch_size) + (values["train.tables"] == "sharded")
    if values.get("train.workers", 1) > 2:  # twice cost 0.006 MRR on FB15k-237 at 8 workers
        doublings = min(doublings, 1)
    values.setdefault("negatives.chunk", min(defaults.chunk * 2**doublings, batch_size))


def _derive_regularizer(values: Overrides, defaults: ModelDefaults, graph: GraphSize) -> None:
    """A sparser graph gets a heavier regulariser, since a model overfits it sooner."""
    weight = defaults.regularizer_weight * graph.sparseness
    weight *= REGULARIZER_WEIGHT_FACTORS[values["regularizer.name"]]
    if values["loss.name"] != "softmax":
        weight *= NON_SOFTMAX_WEIGHT_FACTOR
    rows_summed = {"triples": 1, "rows": values["train.batch_size"], "tables": graph.entities}
    weight /= rows_summed[values["regularizer.over"]]
    values.setdefault("regularizer.weight", rounded(weight))


def _derive_schedule(values: Overrides, graph: GraphSize) -> None:
    """A run stops early, unless it is given a length."""
    epoch_steps = steps_per_epoch(graph.train_triples, values["train.batch_size"])
    # At most a dozen validations on a large sample: more on a small one would keep the luckiest.
    usual_interval = max(math.ceil(graph.full_epochs / 12) * epoch_steps, 200)
    values.setdefault("train.validate_every", usual_interval if graph.valid_triples else 0)

    # A validation computes as many scores as the training since the last one did. A score costs
    # training three times as much, so validating adds a third.
    scores_per_step = values["train.batch_size"] * values["negatives.count"]
    affordable_triples = values["train.validate_every"] * scores_per_step // (2 * graph.entities)
    values.setdefault("train.validation_triples", _clamp(affordable_triples, 1000, 5000))

    if any(key in values for key in LENGTHS):
        values.setdefault("train.patience", 0)
    else:
        values["train.epochs"] = graph.default_epochs(values)
        values.setdefault("train.patience", 5)  # enough to outlast a plateau as the lr falls
    for key in LENGTHS:
        values.setdefault(key, None)


def _derive_trials(
    values: Overrides, overrides: Overrides, defaults: ModelDefaults, graph: GraphSize
) -> None:
    """Trials tune the regulariser, if the user fixed neither it nor the length of the run."""
    is_left_open = overrides.keys().isdisjoint(
        {"regularizer.weight", "train.max_seconds", *LENGTHS}
    )
    has_enough_triples = graph.valid_triples >= MIN_VALID_TRIPLES_FOR_TRIALS
    can_compare = values["train.validate_every"] and has_enough_triples
    is_useful = is_left_open and can_compare and values["regularizer.weight"]
    values.setdefault("train.trials", defaults.trials if is_useful else 0)
    for key in ("train.validate_every", "train.trials"):
        if values[key] and not graph.valid_triples:
            raise InputError(
                f"Setting {key} cannot be {values[key]}: the dataset has no validation triples, "
                "or none of target.relations. Leave it unset, or ingest a source that has some."
            )


def _derive_evaluation(values: Overrides, graph: GraphSize) -> None:
    """The whole test split is ranked, but a huge one gets only as many scores as training had."""
    candidates = values["evaluation.candidates"] or graph.entities
    scores_per_triple = 2 * (candidates + values["evaluation.plus_by_degree"])
    if scores_per_triple * graph.test_triples <= MAX_SCORES_FOR_FULL_RANKING:
        values.setdefault("evaluation.share", 1)
        return
    if values["train.epochs"]:
        positives = 2 * values["train.epochs"] * graph.train_triples
    else:
        positives = (values["train.steps"] or 0) * values["train.batch_size"]
    triples = max(MIN_RANKED_TRIPLES, positives * values["negatives.count"] / scores_per_triple)
    values.setdefault("evaluation.share", min(1, rounded(triples / graph.test_triples)))


def _clamp(value: Number, lowest: Number, highest: Number) -> Number:
    return max(lowest, min(value, highest))
