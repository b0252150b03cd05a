"""A model from another package, in a form that needs that package no longer.

Its operators are replaced by their recordings. A model's folder stores those in its manifest, so it
is opened, evaluated and served like that of a built-in model.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import InputError
from ..io.folders import Json
from . import algebra
from .comparators import DOT, EUCLIDEAN, MANHATTAN, MODULUS, SINE
from .definitions import PROJECTION, RADIUS, Definition
from .numbers import Numbers, widening
from .recording import Recording

COMPARATORS = {
    "dot": DOT,
    "euclidean": EUCLIDEAN,
    "manhattan": MANHATTAN,
    "modulus": MODULUS,
    "sine": SINE,
}
TRANSFORMS = {None: None, "projection": PROJECTION, "radius": RADIUS}
OPERATORS = ("tail_query", "head_query", "relation_query")
EXAMPLES = 3


def made_portable(definition: Definition, dim: int) -> Definition:
    """The model for rows of `dim` floats. kgeflow's own operators stay, as they have kernels."""
    recordings: dict[str, Any] = {
        field: _record(definition, field, dim)
        for field in OPERATORS
        if getattr(definition, field) not in (None, *vars(algebra).values())
    }
    return replace(definition, **recordings) if recordings else definition


def definition_to_json(definition: Definition, dim: int) -> Json:
    return {
        "name": definition.name,
        "formula": definition.formula,
        "paper": definition.paper,
        "comparator": _name_among(COMPARATORS, definition.comparator),
        "entities": definition.entities.value,
        "relations": definition.relations.value,
        "transform": _name_among(TRANSFORMS, definition.transform),
        "operators": {
            field: vars(_record(definition, field, dim))
            for field in OPERATORS
            if getattr(definition, field)
        },
    }


def definition_from_json(stored: Json, dim: int) -> Definition:
    """Raise a `ValueError`, a `KeyError` or a `TypeError` if it is damaged."""
    operators: dict[str, Any] = {
        field: Recording(**own) for field, own in stored["operators"].items()
    }
    definition = Definition(
        stored["name"],
        stored["formula"],
        stored["paper"],
        comparator=COMPARATORS[stored["comparator"]],
        entities=Numbers(stored["entities"]),
        relations=Numbers(stored["relations"]),
        transform=TRANSFORMS[stored["transform"]],
        **operators,
    )
    try:
        return made_portable(definition, dim)  # which tries each operator
    except InputError as error:
        raise ValueError(str(error.__cause__)) from error


def _record(definition: Definition, field: str, dim: int) -> Recording:
    """Record an operator on single vectors, and check that it does the same to a batch of them."""
    operator = getattr(definition, field)
    width = definition.vector_dim(dim)
    relation_width = widening(definition.relations) * definition.relation_dim(dim)
    generator = np.random.default_rng(0)
    lefts = generator.random((EXAMPLES, width))
    rights = generator.random((EXAMPLES, width if field == "relation_query" else relation_width))
    try:
        recording = Recording.of(operator, lefts[0], rights[0])
        singly = np.array(list(map(operator, lefts.copy(), rights.copy())))
        if singly.shape != lefts.shape or np.iscomplexobj(singly):
            raise ValueError(f"it must give {width} real numbers for each query")
        together = recording(lefts, rights)
        if together.shape != singly.shape or not np.allclose(together, singly):
            raise ValueError("it must work along the last axis, as with x[..., :2] and axis=-1")
    except Exception as error:
        raise InputError(
            f"The {field} of the model {definition.name} cannot be used with model.dim={dim}: "
            f"{str(error).rstrip('.')}. Correct it in its package."
        ) from error
    return recording


def _name_among(known: dict[Any, Any], part: object) -> Any:
    return next(name for name, each in known.items() if each is part)
