"""The types of the flows' parameters, from whose JSON schemas Prefect's UI makes the run form."""

import json
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import Field, TypeAdapter, WithJsonSchema
from pydantic.fields import FieldInfo

from kgeflow.io.folders import Json
from kgeflow.settings.overrides import nest
from kgeflow.settings.recipes import all_recipes
from kgeflow.settings.schema import FIELDS

DOTTED_KEY = r"^\w+\.\w+$"


class _ShownAs(WithJsonSchema):
    """A schema for the form alone. Prefect prints a flow's signature in errors, so it is brief."""

    def __repr__(self) -> str:
        return "…"


def _settings_schema() -> Json:
    """One object for each section. Dotted keys are allowed beside them."""
    sections = nest({key: _setting_schema(key, field) for key, field in FIELDS.items()})
    properties = {name: _object_schema(name, settings) for name, settings in sections.items()}
    return _object_schema("Settings", properties) | {"patternProperties": {DOTTED_KEY: {}}}


def _object_schema(title: str, properties: Json) -> Json:
    return {
        "type": "object",
        "properties": properties,
        "additionalProperties": False,
        "title": title,
    }


def _setting_schema(key: str, field: FieldInfo) -> Json:
    """The default is only described, since the form would send it as if the user had given it."""
    kind: Any = field.annotation
    if get_origin(kind) is not Literal and type(None) in get_args(kind):
        kind = get_args(kind)[0]  # an empty box stands for None
    constrained: Any = Annotated[kind, None, *field.metadata]
    schema = TypeAdapter(constrained).json_schema()
    if kind is bool:
        schema["enum"] = [True, False]  # a switch would show unset as off
    if field.is_required():
        default = "derived"
    else:
        default = "unset" if field.default is None else json.dumps(field.default)
    return schema | {"title": key, "description": f"{field.description} Default: {default}."}


# These two stay plain values, so that they are checked as those from anywhere else are.
FormSettings = Annotated[dict[str, Any], _ShownAs(_settings_schema())]
RecipeName = Annotated[str, _ShownAs({"type": "string", "enum": sorted(all_recipes())})]
Count = Annotated[int, Field(ge=1)]
