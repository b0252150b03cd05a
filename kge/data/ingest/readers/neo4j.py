"""The headers of neo4j-admin's CSV files, such as personId:ID(Person), :START_ID(Person) or :TYPE.

The name in parentheses is an ID space. The same id in two spaces is two nodes, so a graph with
several spaces has labels such as Person:1.
"""

import re
from collections.abc import Iterable

import pyarrow as pa
import pyarrow.compute as pc

from kgeflow.data.ingest.readers.context import ReadContext
from kgeflow.models.labels import TYPE

FIELD = re.compile(r"(?i)[^:]*:(START_ID|END_ID|ID|TYPE|LABEL|IGNORE)(?:\(([^()]*)\))?(\{.*\})?")
ID_SPACE = re.compile(r"(?i):(?:START_|END_)?ID\(([^()]+)\)")


def field_of(name: str) -> str | None:
    """The kind of field that a column's name declares, such as "START_ID"."""
    match = FIELD.fullmatch(name.strip())
    return match[1].upper() if match else None


def id_spaces(headers: Iterable[str]) -> set[str]:
    return {space for header in headers for space in ID_SPACE.findall(header)}


def with_id_space(ids: pa.Array, role: str, context: ReadContext) -> pa.Array:
    """If the graph has several ID spaces, put a column's before its ids, and make it their type."""
    spaces = id_spaces([context.column_names.get(role, "")])
    if not spaces or len(context.id_spaces | id_spaces(context.column_names.values())) < 2:
        return ids
    [space] = spaces
    labels = pc.binary_join_element_wise(space, ids, ":")
    for label in pc.unique(labels).drop_null().to_pylist():
        context.nodes.add(label, {TYPE: space})
    return labels
