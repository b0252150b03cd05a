"""Mapping the columns of an entities file to their roles: id, type, name and description."""

import re
from collections.abc import Sequence
from functools import cache

from kgeflow.data.ingest.readers import neo4j
from kgeflow.data.ingest.readers.context import ColumnMap, ReadContext, Row, list_names
from kgeflow.errors import InputError, excerpt
from kgeflow.models.labels import DESCRIPTION, NAME, TYPE

ID = "id"
FLAG = "--entity-columns"
EXAMPLE = f"{FLAG} id=sku,type=kind,name=title,description=text"
# The usual names for each role, the likeliest first. The roles choose in this order.
USUAL_NAMES = {
    ID: "id entityid nodeid entity node identifier uri iri curie qid key label name",
    NAME: "name displayname entityname nodename title preflabel lbl label",
    TYPE: "labels type types entitytype nodetype category categories kind class label",
    DESCRIPTION: "description desc definition abstract summary text comment",
}
ALL_NAMES = {name for names in USUAL_NAMES.values() for name in names.split()}
EDGE_NAMES = ({"head", "tail"}, {"source", "target"}, {"subject", "object"}, {"src", "dst"})
# Neo4j's and Gremlin's headers, such as personId:ID(Person), :LABEL, ~label and name:string.
VALUE_TYPE = re.compile(r"(?i):(string|token|int|long)(_seq|\[\])?$")


class EntityColumns:
    """Finds the columns by their usual names, unless --entity-columns names them."""

    table_flag = "--entity-table"

    def __init__(self, option: str | None, needs_attributes: bool = True) -> None:
        self._least = 1 + needs_attributes  # columns
        assignments = [word.partition("=") for word in option.split(",")] if option else []
        self._given = {role.strip().lower(): name.strip() for role, _, name in assignments}
        if not self._given.keys() <= USUAL_NAMES.keys():
            raise InputError(f"{FLAG} cannot be {excerpt(option)}. Write it as in {EXAMPLE}.")

    def looks_like_header(self, row: Row, sample: Sequence[Row], context: ReadContext) -> bool:
        names = set(map(_plain, row))
        if any(pair <= names for pair in EDGE_NAMES) or sum(map(bool, row)) < self._least:
            return False
        return bool(names & (ALL_NAMES | set(map(_plain, self._given.values())) - {""}))

    def map_columns(
        self, header: Row | None, width: int, sample: Sequence[Row], context: ReadContext
    ) -> ColumnMap:
        if header is None:
            raise context.error(
                "has no header that names its columns. Give it one with id, and any of type, name "
                f"and description. For other names, write {EXAMPLE}."
            )
        columns = {
            role: self._find(name, header, context) for role, name in self._given.items() if name
        }
        names = list(map(_plain, header))
        declared = [i for i, name in enumerate(header) if neo4j.field_of(name) == "ID"]
        columns = dict(zip([ID], declared, strict=False)) | columns
        for role, usual in USUAL_NAMES.items():
            found = [names.index(name) for name in usual.split() if name in names]
            found = [index for index in found if index not in columns.values()]
            # A name stands in for the id only in the first column. Elsewhere, that one is the id.
            found = [i for i in found if role != ID or names[i] != "name" or not any(names[:i])]
            if found and role not in self._given and role not in columns:
                columns[role] = found[0]
        if ID not in columns or len(columns) < self._least:
            missing = "a type, a name or a description" if ID in columns else "the id"
            raise context.error(
                f"has the columns {list_names(header)}, and none is clearly {missing}. Name them, "
                f"as in {EXAMPLE}."
            )
        ordered = {role: columns[role] for role in USUAL_NAMES if role in columns}
        context.column_names = {role: header[index] for role, index in ordered.items()}
        return ordered

    @staticmethod
    def _find(name: str, header: Row, context: ReadContext) -> int:
        if name in header:
            return header.index(name)
        if name.isdecimal() and 1 <= int(name) <= len(header):
            return int(name) - 1
        names = list(map(_plain, header))
        if _plain(name) not in names:
            listed = list_names(header)
            raise context.error(f"has no column {name!r}: it has {listed}. Correct {FLAG}.")
        return names.index(_plain(name))


@cache
def usual_columns(names: tuple[str, ...]) -> dict[str, str]:
    """Which of a node's properties are its name, its type and its description."""
    by_plain_name = {_plain(name): name for name in reversed(names)}
    found: dict[str, str] = {}
    for role in (NAME, TYPE, DESCRIPTION):
        usual = [name for name in USUAL_NAMES[role].split() if name in by_plain_name]
        if usual:
            found[role] = by_plain_name.pop(usual[0])
    return found


def _plain(name: str) -> str:
    """A column's name without its case, its punctuation and any declared type."""
    name = name.strip()
    if field := neo4j.field_of(name):
        return {"ID": ID, "LABEL": "labels"}.get(field, "")
    if name == "~label":
        return TYPE
    return re.sub(r"[\W_]", "", VALUE_TYPE.sub("", name).casefold())
