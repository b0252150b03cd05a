"""Values for the settings that the user left unset, to suit those given and the graph.

Nothing here depends on a clock or on free memory. The figures were chosen on validation splits.
"""

import math
from dataclasses import dataclass
from typing import Any

from kgeflow.errors import InputError
from kgeflow.machine import usable_cores
from kgeflow.models.definitions import MODELS, Numbers
from kgeflow.settings.given import LENGTHS, Given
from kgeflow.settings.schema import FIELDS, Settings

TRIPLES_PER_WORKER = 20_000  # below this a further process costs more to start than it saves


@dataclass(frozen=True)
class GraphSize:
    entities: int
    train_triples: int
    valid_triples: int


@dataclass(frozen=True)
class Tuning:
    gamma: float
    regularizer_weight: float
    lr: float
    negatives: int


# By model and loss: each of these figures is wrong for some other pair.
TUNINGS = {
    ("ComplEx", "softmax"): Tuning(12, 0.05, 0.1, 1024),
    ("ComplEx", "logsigmoid"): Tuning(12, 0.005, 0.1, 256),
    ("DistMult", "softmax"): Tuning(12, 0.05, 0.1, 1024),
    ("DistMult", "logsigmoid"): Tuning(12, 0.005, 0.1, 256),
    ("TransE_l2", "softmax"): Tuning(6, 0, 0.1, 1024),
    ("TransE_l2", "logsigmoid"): Tuning(6, 0, 0.1, 256),
    ("RotatE", "softmax"): Tuning(9, 0, 0.05, 256),
    ("RotatE", "logsigmoid"): Tuning(9, 0, 0.05, 128),
}


def check_consistent(given: Given) -> None:
    """Refuse settings that are valid one by one and impossible together."""
    name, dim = given.get("model.name", FIELDS["model.name"].default), given.get("model.dim", 0)
    if MODELS[name].entities is Numbers.COMPLEX and dim % 2:
        raise InputError(
            f"Setting model.dim cannot be {dim}: {name} takes two floats for each complex number. "
            f"Use {dim + 1}."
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
    dim = values.setdefault("model.dim", 256)
    gamma = values.setdefault("model.gamma", _tuning(values).gamma)
    init = "uniform" if definition.comparator.is_distance else "normal"
    uniform = values.setdefault("model.init", init) == "uniform"
    values.setdefault(
        "model.init_scale", definition.embedding_range(dim, gamma) if uniform else 1e-3
    )


def _derive_step(values: Given, graph: GraphSize) -> None:
    tuning = _tuning(values)
    values.setdefault("regularizer.weight", tuning.regularizer_weight)
    values.setdefault("train.lr", tuning.lr)
    batch_size = values.setdefault(
        "train.batch_size", _within(graph.train_triples // 50, 100, 1000)
    )
    values.setdefault("negatives.count", min(tuning.negatives, graph.entities))
    values.setdefault("negatives.chunk", batch_size)


def _derive_schedule(values: Given, graph: GraphSize) -> None:
    steps_per_epoch = 2 * math.ceil(graph.train_triples / values["train.batch_size"])
    length_given = any(key in values for key in LENGTHS)
    values.setdefault("train.patience", 0 if length_given else 4)
    if not length_given:
        values["train.epochs"] = _within(5_000_000 // graph.train_triples, 10, 100)
    for key in LENGTHS:
        values.setdefault(key, None)

    usual = max(steps_per_epoch, 250) if graph.valid_triples else 0
    every = values.setdefault("train.validate_every", usual)
    if every and not graph.valid_triples:
        raise InputError(
            f"Setting train.validate_every cannot be {every}: the dataset has no validation "
            "triples. Leave it unset, or ingest a source that has some."
        )
    # Two queries against every entity may cost a tenth of the training between validations.
    trained_scores = every * values["train.batch_size"] * values["negatives.count"] * 3
    affordable = trained_scores // (10 * 2 * graph.entities)
    values.setdefault("train.validation_triples", _within(affordable, 1000, 5000))


def _derive_execution(values: Given, graph: GraphSize) -> None:
    cores = max(1, usable_cores() // values["train.threads"])
    useful = _within(graph.train_triples // TRIPLES_PER_WORKER, 1, cores)
    workers = values.setdefault("train.workers", useful)
    values.setdefault("train.sync_interval", 100 * workers if workers > 1 else 0)
    for key, choice in {"backend": "numba", "device": "cpu", "precision": "fp32"}.items():
        if values[f"train.{key}"] == "auto":
            values[f"train.{key}"] = choice


def _tuning(values: Given) -> Tuning:
    return TUNINGS[values["model.name"], values["loss.name"]]


def _within(value: int, lowest: int, highest: int) -> int:
    return max(lowest, min(value, highest))
