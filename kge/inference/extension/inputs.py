"""Checking the triples and the records that a caller gives about new entities."""

from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import InputError, excerpt
from ...io.folders import Json
from ...models.folder import StoredModel
from ...models.labels import DESCRIPTION, NAME, TYPE, UNKNOWN
from ...models.suggestions import suggest_label
from ...models.types import TYPE_LIST, split_types
from ..resolver import LabelResolver

NO_ENTITIES = pa.table({"label": pa.array([], pa.string())})


def entities_table(records: Iterable[Mapping[str, Any]]) -> pa.Table:
    """Turn dicts with an `id`, and any of `type`, `name` and `description`, into a table."""
    rows: dict[str, Json] = {}
    for record in records:
        cells = _filled_cells(record) if isinstance(record, Mapping) else {}
        if "id" not in cells:
            raise InputError(f'{excerpt(record)} is no entity. Give a dict with its "id".')
        row: Json = {key: str(cells[key]) for key in (NAME, DESCRIPTION) if key in cells}
        if (types := cells.get(TYPE)) is not None:
            text = types if isinstance(types, str) else "|".join(map(str, np.ravel(types)))
            row[TYPE] = split_types(text) or None
        if rows.setdefault(str(cells["id"]), row) != row:
            raise InputError(f"The entity {excerpt(cells['id'])} is described in two ways.")
    columns = {"label": pa.array(rows, pa.string())}
    for key, kind in {NAME: pa.string(), TYPE: TYPE_LIST, DESCRIPTION: pa.string()}.items():
        if any(row.get(key) for row in rows.values()):
            columns[key] = pa.array([row.get(key) for row in rows.values()], kind)
    return pa.table(columns)


def labelled_triples(
    model: StoredModel, triples: Sequence[Sequence[str]], described: Container[str] = ()
) -> list[tuple[str, str, str]]:
    """Check triples, and put labels in place of the names of the model's entities.

    What is among the `described` ids is a label, even if another entity has it as its name.
    """
    for triple in triples:
        is_sized = isinstance(triple, Collection) and not isinstance(triple, str | Mapping)
        if not (is_sized and len(triple) == 3 and all(map(_is_text, triple))):
            raise InputError(
                f"{excerpt(triple)} is no triple. Give (head, relation, tail) as text."
            )
    for relation in dict.fromkeys(relation for _, relation, _ in triples):
        _check_relation(model, relation)
    resolver = LabelResolver(model)

    def label_of(typed: str) -> str:
        return typed if typed in described else resolver.label_of(typed)

    return [(label_of(head), relation, label_of(tail)) for head, relation, tail in triples]


def _check_relation(model: StoredModel, label: str) -> None:
    relation = model.relations.id_of(label)
    if relation == UNKNOWN or not model.relations.is_trained[relation]:
        raise InputError(
            f"The model has not trained on the relation {excerpt(label)}."
            f"{suggest_label(label, model.relations, 'relation')} Only a retraining can add a "
            "relation: give the whole graph to `kgeflow run`, or to `kgeflow ingest --previous "
            "MODEL` and then `kgeflow train --warm-start MODEL`."
        )


def _is_text(value: object) -> bool:
    """JSON can spell half of a surrogate pair, which UTF-8 cannot hold."""
    return (
        isinstance(value, str) and value != "" and value.encode(errors="ignore").decode() == value
    )


def _filled_cells(record: Mapping[str, Any]) -> Json:
    """Leave out the empty cells, for which pandas has NaN and NA."""
    import pandas as pd  # slow to import, and the command line never comes here

    return {
        key: cell
        for key, cell in record.items()
        if (cell != "" if isinstance(cell, str) else pd.isna(cell) is not True)
    }
