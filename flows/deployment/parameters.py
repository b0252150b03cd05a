"""Checking a flow run's parameters before anything is done, with messages for the form's user."""

import inspect
import os
import re
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from prefect import Flow
from pydantic import TypeAdapter, ValidationError

from kgeflow.data.ingest.options import IngestOptions
from kgeflow.errors import InputError, check_known, invalid_value
from kgeflow.io.folders import Json
from kgeflow.settings.derived import check_consistent
from kgeflow.settings.overrides import merge_overrides
from kgeflow.settings.recipes import recipe_settings
from kgeflow.settings.schema import FIELDS
from kgeflow.tasks.registry.names import model_name
from kgeflow.tasks.wording import for_form, reword_logs

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

QUOTED = re.compile(r"""^(["'])(.*)\1$""")
NO_SOURCE = (
    'The source is empty. Give a path on the machine that runs the flow, a URL, or "demo" to try '
    "it out."
)


class CheckedFlow(Flow[Parameters, Result]):
    """A flow that starts from a `source`, and explains a mistake in its parameters."""

    def validate_parameters(self, parameters: Json) -> Json:
        reword_logs()  # or a mistake would be logged with Prefect's traceback
        declared = inspect.signature(self.fn).parameters
        for key in parameters:
            if key in FIELDS or key in IngestOptions.model_fields:
                place = "settings" if key in FIELDS else "ingestion"
                raise InputError(f"{key} is no parameter of its own. Give it inside {place}.")
            check_known("parameter", key, declared)
        given = {key: own for key, value in parameters.items() if (own := _tidy(value)) is not None}
        if "source" not in given:
            raise InputError(NO_SOURCE)
        if isinstance(options := given.get("ingestion"), dict):
            given["ingestion"] = _parse_ingestion(options)
        checked = {
            key: _check(key, value, declared[key].annotation) for key, value in given.items()
        }

        model_name(checked["source"], checked.get("name"))
        settings = [recipe_settings(checked.get("recipe")), checked.get("settings")]
        any_device = {"train.device": None}  # the training may be on another machine
        check_consistent(merge_overrides(*settings, any_device))
        return checked


def checked_flow(
    **options: Any,
) -> Callable[[Callable[Parameters, Result]], CheckedFlow[Parameters, Result]]:
    """Prefect's decorator `flow`, for a `CheckedFlow`."""
    return lambda function: CheckedFlow(function, **options)


def _tidy(value: object) -> object:
    """Drop the spaces, line breaks and quotes that come with pasted text. An empty box is None."""
    if isinstance(value, str):
        return value if os.path.lexists(value) else QUOTED.sub(r"\2", value.strip()) or None
    return _without_line_breaks(value)


def _without_line_breaks(value: object) -> object:
    """Inside a group of fields, spaces stay: one may be a delimiter, or end a column's name."""
    if isinstance(value, dict):
        return {key: _without_line_breaks(own) for key, own in value.items()}
    return value.strip("\r\n") or None if isinstance(value, str) else value


def _parse_ingestion(options: Json) -> IngestOptions:
    try:
        return IngestOptions.parse(**{key: own for key, own in options.items() if own is not None})
    except InputError as error:
        raise InputError(for_form(str(error))) from error


def _check(key: str, value: object, kind: Any) -> Any:
    try:
        return TypeAdapter(kind).validate_python(value)
    except ValidationError as error:
        raise invalid_value(f"The parameter {key}", value, error.errors()[0]) from error
