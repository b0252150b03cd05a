"""Finding a model by its name: among the built-in ones, or those that installed packages add.

A package is imported only when a setting names its model, and never for a model's folder.
"""

from functools import cache
from importlib.metadata import entry_points

from kgeflow.errors import InputError
from kgeflow.models.definitions import MODELS, Definition
from kgeflow.models.portable import COMPARATORS, TRANSFORMS

ENTRY_POINT_GROUP = "kgeflow.models"


def normalize_model_name(name: str) -> str:
    """Spell a model's name as its definition does. Raise a `ValueError` if there is none."""
    for known in MODELS:
        if known.lower() == name.lower():
            return known
    installed = sorted(entry_points(group=ENTRY_POINT_GROUP).names)
    for known in installed:
        if known.lower() == name.lower():
            return known
    raise ValueError(
        f"the models are {', '.join([*MODELS, *installed])}. If a package adds it, install that"
    )


def find_model(name: str) -> Definition:
    """The definition of a model, whose name is normalised."""
    return MODELS.get(name) or _load_installed(name)


@cache
def _load_installed(name: str) -> Definition:
    first, *others = entry_points(group=ENTRY_POINT_GROUP, name=name)
    where = f"The model {name}, which is {first.value},"
    if others:
        raise InputError(f"{where} has the same name as {others[0].value}. Uninstall one.")
    try:
        definition = first.load()
    except Exception as error:
        raise InputError(f"{where} cannot be imported: {error!r}. Correct its package.") from error
    if not isinstance(definition, Definition) or definition.name != name:
        raise InputError(f"{where} must be a kgeflow.plugins.Definition with the name {name!r}.")
    has_own_comparator = definition.comparator not in COMPARATORS.values()
    if has_own_comparator or definition.transform not in TRANSFORMS.values():
        raise InputError(f"{where} must take its comparator and transform from kgeflow.plugins.")
    return definition
