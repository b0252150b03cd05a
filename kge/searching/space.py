"""A search space: the settings that may vary, each within a range or among some choices."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from kgeflow.errors import InputError, check_known, excerpt
from kgeflow.io.folders import PathLike, absolute
from kgeflow.settings.derived import rounded
from kgeflow.settings.fingerprint import OPERATIONAL
from kgeflow.settings.overrides import LENGTHS, Overrides, merge_overrides, read_toml
from kgeflow.settings.schema import NOT_FOR_TRAINING

Space = dict[str, BaseDistribution]  # by setting
GivenSpace = Mapping[str, Any] | PathLike  # what a space file holds, or its path

EXAMPLE = (
    'Write lines such as "train.lr" = {low = 0.01, high = 1.0, log = true} or '
    '"model.name" = ["ComplEx", "RotatE"]'
)
RANGE_KEYS = ("low", "high", "log", "step")
# These have no effect on a trial's model, or change how it is measured. Each is a key's start.
NOT_SEARCHABLE = (
    *(f"{section}." for section in NOT_FOR_TRAINING),
    *OPERATIONAL,
    "target.",
    "text.",
    "train.trials",
    "train.validat",
)


def read_space(given: GivenSpace) -> Space:
    """Read and check a space file, or the mapping that one would hold."""
    if isinstance(given, Mapping):
        return _parse(given)
    content = read_toml(absolute(given), EXAMPLE)
    try:
        return _parse(content)
    except InputError as error:
        raise InputError(f"{given}: {error}") from error


def describe_space(space: Space) -> dict[str, Any]:
    """The mapping that `read_space` would turn into this space."""
    return {
        key: list(own.choices)
        if isinstance(own, CategoricalDistribution)
        else {name: vars(own)[name] for name in RANGE_KEYS if vars(own)[name] is not None}
        for key, own in space.items()
    }


def holds(values: BaseDistribution, value: Any) -> bool:
    """Whether a trial could have this value."""
    if isinstance(values, CategoricalDistribution):
        return value in values.choices
    assert isinstance(values, IntDistribution | FloatDistribution)
    if value is None or not values.low <= value <= values.high:
        return False
    steps = (value - values.low) / values.step if values.step else 0
    return math.isclose(steps, round(steps))


def count_points(space: Space) -> float:
    """How many different trials there can be. With a range, that counts as endless."""
    return math.prod(len(choices_of(space, key)) or math.inf for key in space)


def choices_of(space: Space, key: str) -> list[Any]:
    """A setting's choices, or none if it has a range or is not searched."""
    values = space.get(key)
    return list(values.choices) if isinstance(values, CategoricalDistribution) else []


def tidy(point: Overrides, space: Space) -> Overrides:
    """Round what was drawn from ranges, so that it is easy to read and a width suits any model."""
    tidied = dict(point)
    for key, value in point.items():
        if isinstance(space[key], FloatDistribution):
            value = rounded(value)
        elif isinstance(space[key], IntDistribution) and key == "model.dim":
            multiple = max(4, 2 ** value.bit_length() // 16)
            value = round(value / multiple) * multiple
        if holds(space[key], value):
            tidied[key] = value
    return tidied


def _parse(content: Mapping[str, Any]) -> Space:
    space = {key: _parse_values(key, values) for key, values in _by_setting(content)}
    if not space:
        raise InputError(f"The space has no setting. {EXAMPLE}.")
    if space.keys() >= set(LENGTHS):
        raise InputError(f"The space cannot have both {' and '.join(LENGTHS)}. Remove one.")
    return space


def _by_setting(content: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """A key without quotes, as in train.lr = […], reaches here as a table in a table."""
    for key, values in content.items():
        is_section = "." not in key and isinstance(values, Mapping) and "low" not in values
        if is_section:
            yield from ((f"{key}.{name}", own) for name, own in values.items())
        else:
            yield key, values


def _parse_values(key: str, values: Any) -> BaseDistribution:
    merge_overrides({key: None})  # which refuses an unknown key
    if key.startswith(NOT_SEARCHABLE):
        raise InputError(
            f"{key} cannot be searched: it does not change what a trial learns, or it changes how "
            "trials are compared. Give it as a setting."
        )
    if isinstance(values, Mapping):
        return _parse_range(key, values)
    choices = values if isinstance(values, list | tuple) else [values]
    if not choices:
        raise InputError(f"{key} has no choices. {EXAMPLE}.")
    return CategoricalDistribution(list(dict.fromkeys(_checked(key, each) for each in choices)))


def _parse_range(key: str, given: Mapping[str, Any]) -> BaseDistribution:
    for name in given:
        check_known(f"key in the range of {key}:", name, RANGE_KEYS)
    if not given.keys() >= {"low", "high"} or not isinstance(given.get("log", False), bool):
        raise InputError(f"The range of {key} cannot be {excerpt(given)}. {EXAMPLE}.")
    ends = {end: _checked(key, given[end]) for end in ("low", "high")}
    kind = {int: IntDistribution, float: FloatDistribution}.get(type(ends["low"]))
    if kind is None:
        raise InputError(f"{key} is no number, so it cannot have a range. List its choices.")
    if "step" in given:
        _check_step(key, given["step"], **ends)
    try:
        distribution: BaseDistribution = kind(**{**given, **ends})
    except (ValueError, TypeError) as error:
        raise InputError(
            f"The range of {key} cannot be {excerpt(given)}. `low` must not be above `high`. "
            "With `log`, leave `step` out, and keep `low` above 0."
        ) from error
    return distribution


def _check_step(key: str, step: Any, low: float, high: float) -> None:
    is_usable = isinstance(step, int | type(low)) and 0 < step < math.inf
    if not (is_usable and math.isclose((high - low) / step, round((high - low) / step))):
        kind = "whole number" if isinstance(low, int) else "number"
        raise InputError(
            f"The step of {key} cannot be {excerpt(step)}. Give a {kind} that leads from {low} to "
            f"{high} in equal steps."
        )


def _checked(key: str, value: object) -> Any:
    if value is None or isinstance(value, Mapping):
        raise InputError(f"A value of {key} cannot be {excerpt(value)}. {EXAMPLE}.")
    return merge_overrides({key: value})[key]
