"""The space of a search that is given none, and the trials with which a search begins.

Both lie around the settings that kgeflow derives for the model and the graph.
"""

from contextlib import suppress
from typing import Any

from kgeflow.errors import InputError
from kgeflow.models.numbers import Numbers
from kgeflow.searching.space import Space, choices_of, holds, read_space
from kgeflow.settings.derived import rounded
from kgeflow.settings.overrides import Overrides
from kgeflow.training.planning.plan import TrainingPlan, plan_training

MAX_WIDENING = 8
MAX_MATRIX_WIDENING = 2  # where a relation has dim² floats
MAX_ENTITY_FLOATS = 2**29
LONG_EPOCHS = 36
LARGE_CHUNK = 500  # which halves the time of a wide model


def default_space(default: TrainingPlan) -> Space:
    """Vary what matters most for the plan's model, apart from the settings that were given."""
    values = default.settings.flat()
    model = default.scorer.definition

    def around(key: str, lowest: float, highest: float) -> dict[str, Any]:
        ends = {"low": rounded(lowest * values[key]), "high": rounded(highest * values[key])}
        return {key: ends | {"log": True}} if values[key] else {}

    dim = default.settings.model.dim
    widest = dim * _max_widening(default)
    ranges: dict[str, Any] = {"model.dim": {"low": dim, "high": widest, "log": True}}
    ranges |= around("train.lr", 1 / 8, 2) | around("regularizer.weight", 1 / 10, 3)
    if default.has_derived_length:
        epochs = values["train.epochs"]
        longest = max(epochs, LONG_EPOCHS) * 4 // 3
        ranges["train.epochs"] = {"low": max(1, epochs // 2), "high": longest, "log": True}
    if values["negatives.chunk"] < _large_chunk(default):
        ranges["negatives.chunk"] = [values["negatives.chunk"], _large_chunk(default)]
    if model.relation_query and values["loss.name"] == "softmax":
        ranges["loss.relation_weight"] = {"low": 0, "high": 3}
    if model.comparator.is_distance:
        ranges |= around("model.gamma", 1 / 3, 2) | around("loss.adversarial_temperature", 1 / 4, 2)

    left_open = {key: own for key, own in ranges.items() if key not in default.overrides}
    if not left_open:
        raise InputError(
            f"The default space varies {', '.join(ranges)}, and the settings fix all of those. "
            "Unset some, or give a space."
        )
    return read_space(left_open)


def first_trials(default: TrainingPlan, space: Space, is_default_space: bool) -> list[Overrides]:
    """Each model's default settings, as far as the space has them. The sampler draws the others.

    In the default space, a wide and long model follows, without and with relation prediction. Most
    graphs' best is near one of those, and a sampler would spend many trials on finding it.
    """
    values = default.settings.flat()
    points = [values]
    for name in choices_of(space, "model.name")[1:]:
        with suppress(InputError):  # its trials will say why
            own = plan_training(default.dataset, default.overrides, {"model.name": name})
            points.append(own.settings.flat())
    if is_default_space:
        larger = {
            "model.dim": values["model.dim"] * min(4, _max_widening(default)),
            "train.epochs": max(values["train.epochs"] or 0, LONG_EPOCHS),
            "train.lr": rounded(values["train.lr"] / 2),
            "negatives.chunk": _large_chunk(default),
        }
        points.append(values | larger)
        if "loss.relation_weight" in space:
            points.append(values | larger | {"loss.relation_weight": 1.0})
    inside = [{k: point[k] for k in space if holds(space[k], point[k])} for point in points]
    return [point for point in inside if point]


def _large_chunk(default: TrainingPlan) -> int:
    return min(LARGE_CHUNK, default.settings.train.batch_size)


def _max_widening(default: TrainingPlan) -> int:
    model = default.scorer.definition
    has_matrices = model.relations is Numbers.MATRIX or default.scorer.groups_by_relation
    affordable = MAX_ENTITY_FLOATS // (default.settings.model.dim * default.graph.entities)
    return max(1, min(affordable, MAX_MATRIX_WIDENING if has_matrices else MAX_WIDENING))
