"""Values for the settings that the user left unset, to suit those given and the graph.

Nothing here depends on a clock or on free memory. ComplEx's figures were chosen on validation
splits; the others come from brief trials there, or from the most similar model.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from kgeflow.errors import InputError
from kgeflow.machine import usable_cores
from kgeflow.models.definitions import MODELS, Numbers
from kgeflow.settings.given import LENGTHS, Given
from kgeflow.settings.schema import FIELDS, Settings, steps_per_epoch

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


class Tuning(NamedTuple):
    dim: int
    gamma: float
    regularizer_weight: float  # of N3, at a sparseness of 1
    lr: float  # of Adagrad; where relations are phases, in units of ρ, which is half a turn
    negatives: int


# For softmax, and for the other losses, whose gradients are far smaller beside the penalty's.
TUNINGS = {
    "ComplEx": (Tuning(256, 12, 0.05, 0.25, 512), Tuning(256, 12, 0.005, 0.2, 256)),
    "DistMult": (Tuning(256, 12, 0.05, 0.25, 512), Tuning(256, 12, 0.005, 0.2, 256)),
    "SimplE": (Tuning(256, 12, 0.025, 0.3, 512), Tuning(256, 12, 0.0025, 0.2, 256)),
    "RESCAL": (Tuning(64, 12, 0.01, 0.2, 512), Tuning(64, 12, 0.001, 0.2, 256)),
    "TransE_l1": (Tuning(256, 9, 0, 0.03, 128), Tuning(256, 9, 0, 0.03, 128)),
    "TransE_l2": (Tuning(256, 6, 0, 0.3, 512), Tuning(256, 6, 0, 0.2, 256)),
    "RotatE": (Tuning(256, 9, 0, 0.55, 128), Tuning(256, 9, 0, 0.55, 128)),
}
RATE_BESIDE_ADAGRADS = {"adagrad": 1, "row_adagrad": 1, "adam": 0.05}
WEIGHT_BESIDE_N3S = {"n3": 1, "lp": 0.2}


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
    weight = tuning.regularizer_weight * graph.sparseness
    weight *= WEIGHT_BESIDE_N3S[values["regularizer.name"]]
    values.setdefault("regularizer.weight", _short(weight))
    rate = tuning.lr * RATE_BESIDE_ADAGRADS[values["train.optimizer"]]
    if definition.relations is Numbers.PHASE:
        rate *= definition.embedding_range(values["model.dim"], values["model.gamma"])
    values.setdefault("train.lr", _short(rate))
    batch_size = values.setdefault("train.batch_size", 500 if graph.train_triples > 25_000 else 250)
    values.setdefault("negatives.count", min(tuning.negatives, graph.entities))
    values.setdefault("negatives.chunk", min(POSITIVES_PER_CHUNK, batch_size))


def _derive_schedule(values: Given, graph: GraphSize) -> None:
    epoch = steps_per_epoch(graph.train_triples, values["train.batch_size"])
    epochs = _within(3_300_000 // graph.train_triples, 10, 80)
    # A dozen validations on a large sample: more on a small one would keep the luckiest model.
    usual = max(math.ceil(epochs / 12) * epoch, 200)
    every = values.setdefault("train.validate_every", usual if graph.valid_triples else 0)
    if every and not graph.valid_triples:
        raise InputError(
            f"Setting train.validate_every cannot be {every}: the dataset has no validation "
            "triples. Leave it unset, or ingest a source that has some."
        )
    # Two queries against every entity may cost a third of the training between validations.
    trained_scores = every * values["train.batch_size"] * values["negatives.count"] * 3
    affordable = trained_scores // (3 * 2 * graph.entities)
    values.setdefault("train.validation_triples", _within(affordable, 1000, 5000))

    if not any(key in values for key in LENGTHS):
        values["train.epochs"] = epochs
        values.setdefault("train.patience", 5)  # enough to sit out a plateau as the rate falls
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
    for_softmax, for_others = TUNINGS[values["model.name"]]
    return for_softmax if values["loss.name"] == "softmax" else for_others


def _within(value: Number, lowest: Number, highest: Number) -> Number:
    return max(lowest, min(value, highest))


def _short(value: float) -> float:
    return float(f"{value:.3g}")
