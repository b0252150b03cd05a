"""Recipes are named sets of settings.

Each TOML file here holds a family of recipes, and in its table `shared` what they have in common.
"""

import tomllib
from dataclasses import dataclass
from importlib.resources import files

from kgeflow.errors import InputError, did_you_mean
from kgeflow.settings.overrides import Overrides, merge_overrides
from kgeflow.settings.schema import FIELDS

FAMILIES = ("default", "kgeflow", "dglke", "rotate")


@dataclass(frozen=True)
class Recipe:
    """A named set of settings, with what benchmarks/quality.py measured for it.

    Attributes:
        name: What `--recipe` takes.
        about: What the recipe is for.
        graph: The benchmark graph that the figures are for.
        settings: The settings, by dotted key.
        mrr: The filtered MRR on the test split, if it was measured.
        seconds: The wall time of `kgeflow train` on two cores, if it was measured. They were an
            AMD Zen 5's, or a slower processor's for `default`, and for the `best-` recipes but
            `best-codex-s`.
        cost: That time divided by DGL-KE's for its published ComplEx run on FB15k, on the same
            cores.
        published_mrr: The MRR that DGL-KE or the RotatE code reports, if the settings are theirs.
    """

    name: str
    about: str
    graph: str
    settings: Overrides
    mrr: float | None = None
    seconds: float | None = None
    cost: float | None = None
    published_mrr: float | None = None

    @property
    def model(self) -> str:
        return str(self.settings.get("model.name", FIELDS["model.name"].default))


def all_recipes() -> dict[str, Recipe]:
    recipes = {}
    for family in FAMILIES:
        content = tomllib.loads(files(__name__).joinpath(f"{family}.toml").read_text("utf-8"))
        shared = content.pop("shared", {})
        for name, entry in content.items():
            settings = merge_overrides(shared.get("settings"), entry.get("settings"))
            fields = shared | entry | {"name": name, "settings": settings}
            recipes[name] = Recipe(**fields)
    return recipes


def find_recipe(name: str) -> Recipe:
    """Look a recipe up by its name, in any letter case."""
    recipes = all_recipes()
    key = name.lower()
    if key not in recipes:
        hint = did_you_mean(key, recipes)
        raise InputError(f"There is no recipe {name!r}.{hint} `kgeflow recipes` lists them.")
    return recipes[key]


def recipe_settings(name: str | None) -> Overrides:
    return {} if name is None else find_recipe(name).settings
