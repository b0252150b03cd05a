"""Overrides are the settings that a user gave, under dotted keys such as "model.dim".

This module reads them from files and flags, merges them and validates each value.
"""

import json
import tomllib
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from kgeflow.errors import InputError, check_known, excerpt, invalid_value
from kgeflow.settings.schema import FIELDS, Section
from kgeflow.settings.synonyms import settings_called

Overrides = dict[str, Any]
GivenSettings = Mapping[str, Any] | None  # with dotted or nested keys, and not yet checked
AnySection = TypeVar("AnySection", bound=Section)
LENGTHS = ("train.steps", "train.epochs")  # two ways to give one length, so each unsets the other


def merge_overrides(*layers: GivenSettings) -> Overrides:
    """Merge mappings with dotted or nested keys. The last to set a key wins; None unsets it."""
    overrides: Overrides = {}
    for layer in layers:
        if not isinstance(layer, Mapping | None):
            raise InputError(
                f'The settings cannot be {excerpt(layer)}. Give a dict, as in {{"model.dim": 256}}.'
            )
        for key, value in flatten(layer or {}):
            _check_key(key)
            if value is None:
                overrides.pop(key, None)
                continue
            if key in LENGTHS:
                for length in LENGTHS:
                    overrides.pop(length, None)
            overrides[key] = _validate_value(key, value)
    return overrides


def read_config(path: Path) -> Overrides:
    """Read the TOML file of --config."""
    content = read_toml(path, 'Write lines such as model.name = "RotatE"')
    try:
        return merge_overrides(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def read_toml(path: Path, advice: str) -> dict[str, Any]:
    """Read a user's TOML file. `advice` ends the message if it cannot be parsed."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not TOML in UTF-8: {error}. {advice}.") from error


def parse_assignment(text: str) -> Overrides:
    """Parse one `--set key=value`. The value stays text until `merge_overrides` validates it."""
    key, equals, value = text.partition("=")
    if not equals:
        raise InputError(f"--set {text} has no value. Write it as key=value, as in model.dim=256.")
    return {key.strip(): value.strip().strip("\"'")}


def format_overrides(overrides: Overrides) -> str:
    """Format overrides for a message, as in "model.dim=256, train.lr=0.1"."""
    return ", ".join(f"{key}={value}" for key, value in overrides.items())


def format_config(overrides: Overrides, comment: str) -> str:
    """Format overrides as a TOML file for --config."""
    lines = (
        f"{key} = {json.dumps(overrides[key], ensure_ascii=False)}" for key in sorted(overrides)
    )
    return "\n".join([f"# {comment}", *lines])


def flatten(mapping: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the leaves of nested mappings, under dotted keys."""
    for key, value in mapping.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def nest(overrides: Overrides) -> dict[str, dict[str, Any]]:
    """Group dotted keys by section: {"model.dim": 8} becomes {"model": {"dim": 8}}."""
    sections: dict[str, dict[str, Any]] = {}
    for dotted, value in overrides.items():
        name, key = dotted.split(".")
        sections.setdefault(name, {})[key] = value
    return sections


def section(overrides: Overrides, name: str, kind: type[AnySection]) -> AnySection:
    """Build one section from its overrides and defaults. It must have no derived setting."""
    return kind.model_validate(nest(overrides).get(name, {}))


def _check_key(key: str) -> None:
    if key not in FIELDS:
        check_known("setting", key, settings_called(key.rpartition(".")[2]) or FIELDS)


@cache
def _validator(key: str) -> TypeAdapter[object]:
    declared: Any = Annotated[FIELDS[key].annotation, FIELDS[key]]
    return TypeAdapter(declared, config=Section.model_config)


def _validate_value(key: str, value: object) -> object:
    try:
        return _validator(key).validate_python(value)
    except ValidationError as error:
        raise invalid_value(f"Setting {key}", value, error.errors()[0]) from error
