"""Values for the settings that the user left unset, to suit those given and the graph.

Nothing here depends on a clock or on free memory. The figures were chosen on validation splits.
"""

import math
from dataclasses import dataclass
from typing import Any, TypeVar

from kgeflow.errors import InputError
from kgeflow.machine import usable_cores
from kgeflow.models.definitions import MODELS, Numbers
from kgeflow.settings.given import LENGTHS, Given
from kgeflow.settings.schema import FIELDS, Settings

Number = TypeVar("Number", int, float)

TRIPLES_PER_WORKER = 20_000  # below this a further process costs more to start than it saves

# A negative's gradient is summed over its chunk, whose queries are alike when a worker has few
# relations. With chunks of 1,000, that cost `relation` 0.012 MRR on FB15k-237 at 8 workers.
POSITIVES_PER_CHUNK = 125


@dataclass(frozen=True)
class GraphSize:
    entities: int
    train_triples: int
    valid_triples: int

    @property
    def sparseness(self) -> float:
        """From 0.1 to 2, and 1 where the triples are an 800th of the pairs of entities."""
        return _within(self.entities / math.sqrt(800 * self.train_triples), 0.1, 2)


@dataclass(frozen=True)
class Tuning:
    gamma: float
    regularizer_weight: float  # at a sparseness of 1
    lr: float  # where relations are phases, in units of ρ, which is half a turn
    negatives: int
    dim: int = 256


# By model and loss: each of these figures is wrong for some other pair.
TUNINGS = {
    ("ComplEx", "softmax"): Tuning(gamma=12, regularizer_weight=0.05, lr=0.25, negatives=512),
    ("ComplEx", "logsigmoid"): Tuning(gamma=12, regularizer_weight=0.005, lr=0.2, negatives=256),
    ("DistMult", "softmax"): Tuning(gamma=12, regularizer_weight=0.05, lr=0.25, negatives=512),
    ("DistMult", "logsigmoid"): Tuning(gamma=12, regularizer_weight=0.005, lr=0.2, negatives=256),
    ("SimplE", "softmax"): Tuning(gamma=12, regularizer_weight=0.025, lr=0.3, negatives=512),
    ("SimplE", "logsigmoid"): Tuning(gamma=12, regularizer_weight=0.003, lr=0.2, negatives=256),
    ("RESCAL", "softmax"): Tuning(gamma=12, regularizer_weight=0.03, lr=0.1, negatives=512, dim=64),
    ("RESCAL", "logsigmoid"): Tuning(
        gamma=12, regularizer_weight=0.003, lr=0.1, negatives=256, dim=64
    ),
    ("TransE_l1", "softmax"): Tuning(gamma=9, regularizer_weight=0, lr=0.03, negatives=128),
    ("TransE_l1", "logsigmoid"): Tuning(gamma=9, regularizer_weight=0, lr=0.03, negatives=128),
    ("TransE_l2", "softmax"): Tuning(gamma=6, regularizer_weight=0, lr=0.3, negatives=512),
    ("TransE_l2", "logsigmoid"): Tuning(gamma=6, regularizer_weight=0, lr=0.2, negatives=256),
    ("RotatE", "softmax"): Tuning(gamma=9, regularizer_weight=0, lr=0.55, negatives=128),
    ("RotatE", "logsigmoid"): Tuning(gamma=9, regularizer_weight=0, lr=0.55, negatives=128),
}


def check_consistent(given: Given) -> None:
    """Refuse settings that are valid one by one and impossible together."""
    name, dim = given.get("model.name", FIELDS["model.name"].default), given.get("model.dim", 0)
    if MODELS[name].entities is not Numbers.REAL and dim % 2:
        raise InputError(
            f"Setting model.dim cannot be {dim}: {name} cuts a row into two halves. Use {dim + 1}."
        )


def resolve(given: Given, graph: GraphSize) -> Settings:
    check_consistent(given)
    values = {key: field.default for key, field in FIELDS.items() if not field.is_required()}
    values |= given
    _derive_model(values)
    _derive_step(values, graph)
    _derive_schedule(values, graph)
    _derive_execution(values, graph)
    sections: dict[str, dict[str, Any]] = {}
    for dotted, value in values.items():
        section, key = dotted.split(".")
        sections.setdefault(section, {})[key] = value
    return Settings.model_validate(sections)


def _derive_model(values: Given) -> None:
    definition = MODELS[values["model.name"]]
    dim = values.setdefault("model.dim", _tuning(values).dim)
    gamma = values.setdefault("model.gamma", _tuning(values).gamma)
    init = "uniform" if definition.comparator.is_distance else "normal"
    if values.setdefault("model.init", init) == "uniform":
        values.setdefault("model.init_scale", definition.embedding_range(dim, gamma))
    values.setdefault("model.init_scale", 1e-3)


def _derive_step(values: Given, graph: GraphSize) -> None:
    tuning, definition = _tuning(values), MODELS[values["model.name"]]
    # The fewer of its pairs a graph links, the sooner a model overfits it.
    values.setdefault("regularizer.weight", round(tuning.regularizer_weight * graph.sparseness, 4))
    rho = definition.embedding_range(values["model.dim"], values["model.gamma"])
    values.setdefault("train.lr", tuning.lr * (rho if definition.relations is Numbers.PHASE else 1))
    batch_size = values.setdefault("train.batch_size", 500 if graph.train_triples > 25_000 else 250)
    values.setdefault("negatives.count", min(tuning.negatives, graph.entities))
    values.setdefault("negatives.chunk", min(POSITIVES_PER_CHUNK, batch_size))


def _derive_schedule(values: Given, graph: GraphSize) -> None:
    steps_per_epoch = 2 * math.ceil(graph.train_triples / values["train.batch_size"])
    usual = max(steps_per_epoch, 200) if graph.valid_triples else 0
    every = values.setdefault("train.validate_every", usual)
    if every and not graph.valid_triples:
        raise InputError(
            f"Setting train.validate_every cannot be {every}: the dataset has no validation "
            "triples. Leave it unset, or ingest a source that has some."
        )
    # Two queries against every entity may cost a fifth of the training between validations.
    trained_scores = every * values["train.batch_size"] * values["negatives.count"] * 3
    affordable = trained_scores // (5 * 2 * graph.entities)
    values.setdefault("train.validation_triples", _within(affordable, 1000, 5000))

    if not any(key in values for key in LENGTHS):
        epochs = values["train.epochs"] = _within(3_300_000 // graph.train_triples, 10, 80)
        # Long enough to sit out the plateau before the rate has fallen.
        validations = epochs * steps_per_epoch // every if every else 0
        values.setdefault("train.patience", max(5, validations // 3))
    values.setdefault("train.patience", 0)
    for key in LENGTHS:
        values.setdefault(key, None)


def _derive_execution(values: Given, graph: GraphSize) -> None:
    cores = max(1, usable_cores() // values["train.threads"])
    useful = _within(graph.train_triples // TRIPLES_PER_WORKER, 1, cores)
    workers = values.setdefault("train.workers", useful)
    values.setdefault("train.sync_interval", 500 * workers if workers > 1 else 0)
    for key, choice in {"backend": "numba", "device": "cpu", "precision": "fp32"}.items():
        if values[f"train.{key}"] == "auto":
            values[f"train.{key}"] = choice


def _tuning(values: Given) -> Tuning:
    return TUNINGS[values["model.name"], values["loss.name"]]


def _within(value: Number, lowest: Number, highest: Number) -> Number:
    return max(lowest, min(value, highest))
