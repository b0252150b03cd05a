"""Prints docs/settings.md from the settings' definitions. Run it with `make settings-page`."""

from itertools import groupby
from typing import Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from kgeflow.models.definitions import MODELS
from kgeflow.settings.derived import GraphSize, resolve
from kgeflow.settings.schema import FIELDS

EXAMPLE_GRAPHS = {
    "UMLS": GraphSize(entities=135, train_triples=5_216, valid_triples=652),
    "FB15k-237": GraphSize(entities=14_541, train_triples=272_115, valid_triples=17_535),
}
ON_ONE_CORE = {"train.workers": 1, "train.device": "cpu"}

INTRODUCTION = """\
<!-- Generated from the settings' definitions by `make settings-page`. -->
# Settings

Settings come from `--recipe NAME`, then `--config FILE`, then each `--set key=value`, and the last
wins. In Python they are a mapping with dotted or nested keys. An unknown key is an error that names
the nearest.

```toml
model.name = "RotatE"

[train]
epochs = 20
```

A given setting is used as given, even one that the model has no use for. Those marked *derived*
are filled in afterwards, to suit the given model, loss and optimiser and the size of the graph.
`train.workers` also follows the cores and [GPUs](gpus.md), and
[trials](models.md#the-default) may then move the regulariser's weight, the width and the length.
A model's `model.json` has every value it was trained with."""


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def shown(value: object) -> str:
    if isinstance(value, float):
        return f"`{value:.4g}`"
    return (
        "unset"
        if value is None
        else f"`{str(value).lower() if isinstance(value, bool) else value}`"
    )


def describe(key: str, field: FieldInfo) -> list[str]:
    choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
    listed = f"{', '.join(map(shown, choices))}. " if choices else ""
    default = "*derived*" if field.is_required() else shown(field.default)
    return [f"`{key}`", default, f"{listed}{field.description}"]


def derived_examples() -> str:
    cases = {
        f"{model} on {name}": (model, graph)
        for model in ("ComplEx", "RotatE")
        for name, graph in EXAMPLE_GRAPHS.items()
    }
    columns = [
        resolve({"model.name": model} | ON_ONE_CORE, graph).flat()
        for model, graph in cases.values()
    ]
    keys = [key for key, field in FIELDS.items() if field.is_required()]
    rows = [[f"`{key}`", *(shown(column[key]) for column in columns)] for key in keys]
    return table(["with one CPU worker", *cases], rows)


def page() -> str:
    parts = [INTRODUCTION]
    for section, fields in groupby(FIELDS.items(), key=lambda item: item[0].partition(".")[0]):
        rows = [describe(key, field) for key, field in fields]
        parts += [f"## {section}", table(["key", "default", "meaning"], rows)]
    models = [[model.name, model.formula, model.paper] for model in MODELS.values()]
    parts += ["## The models", table(["name", "score of (h, r, t)", "from"], models)]
    parts += ["## Examples of derived values", derived_examples()]
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(page())
