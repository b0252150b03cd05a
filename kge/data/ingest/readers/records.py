"""Turning a property graph's nodes and edges, each a dict of its properties, into batches.

The edges are read as the rows of a table, so their properties are found by name as columns are.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

from kgeflow.data.ingest.readers import tabular, text
from kgeflow.data.ingest.readers.columns.entities import usual_columns
from kgeflow.data.ingest.readers.columns.names import STRONG_RELATIONS
from kgeflow.data.ingest.readers.context import SAMPLE_ROWS, Batch, NumberedRow, ReadContext
from kgeflow.data.ingest.readers.tabular import TableSchema
from kgeflow.errors import excerpt

Record = Mapping[str, Any]

PROPERTY_KEYS = ("data", "properties", "attributes", "meta")  # under which a record has more
END_KEYS = (("source", "target"), ("start", "end"), ("head", "tail"), ("subject", "object"))
KINDS = ("node", "relationship")  # the `type` of each of APOC's records
HETIONET_SEPARATOR = "::"  # between a node's kind and its identifier, as in its .sif file


def add_node(record: Record, default_id: object, context: ReadContext) -> str:
    """Note a node's type, name and description, and return its label."""
    cells = flatten(record)
    if {"kind", "identifier"} <= cells.keys() and "id" not in cells:
        cells["id"] = f"{cells['kind']}{HETIONET_SEPARATOR}{cells['identifier']}"
    label = cells.pop("id", None) or cells.pop("key", None) or str(default_id)
    if problem := text.encoding_problem("".join([label, *cells.values()])):
        raise context.error(f"has the node {excerpt(label)}, and {problem}. Correct it.")
    context.nodes.add(
        label, {role: cells[key] for role, key in usual_columns(tuple(cells)).items()}
    )
    return label


def edges_to_batches(edges: Iterable[tuple[int, Record]], context: ReadContext) -> Iterator[Batch]:
    """Read edges, each with its line or its position."""
    if context.wants_only_nodes:
        for _ in edges:  # which may find nodes on its way
            pass
        return
    edges = iter(edges)
    first = next(edges, None)
    if first is None:
        return
    context.is_property_graph = True
    context.end_names = _end_names(first[1])
    flat = ((line, flatten(record)) for line, record in chain([first], edges))
    sample = list(islice(flat, SAMPLE_ROWS))
    keys = header_of(cells for _, cells in sample)
    rows = [[cells.get(key, "") for key in keys] for _, cells in sample]
    columns = context.roles.map_columns(keys, len(keys), rows, context)
    lacks_relation = "relation" not in columns and not context.options.columns
    late_relations = {*STRONG_RELATIONS, "type", "label"} - set(keys) if lacks_relation else set()

    def to_rows() -> Iterator[NumberedRow]:
        for line, cells in chain(sample, flat):
            if late := [key for key in late_relations if cells.get(key)]:
                raise context.error(
                    f"has edges with a {excerpt(min(late))}, but none among its first "
                    f"{SAMPLE_ROWS:,}. Give every edge one, or leave it out with --columns "
                    f"{keys[columns['head']]},{keys[columns['tail']]}."
                )
            row = [cells.get(key, "") for key in keys]
            if problem := text.encoding_problem("".join(row[i] for i in columns.values())):
                context.reject(line, problem)
            else:
                yield line, row

    schema = TableSchema(0, len(keys), len(keys), columns, header=None)
    yield from tabular.to_batches(to_rows(), schema, context)


def _end_names(edge: Record) -> tuple[str, str] | None:
    """The edge's own keys for its ends, which win over nested properties such as from and to."""
    pairs = [pair for pair in END_KEYS if edge.keys() >= set(pair)]
    return pairs[0] if len(pairs) == 1 else None


def header_of(records: Iterable[Record]) -> list[str]:
    """The keys of a sample of records. KGX leaves `negated` out of most, so it is always one."""
    keys = dict.fromkeys(chain.from_iterable(records))
    return list(keys | ({"negated": None} if {"subject", "object"} <= keys.keys() else {}))


def flatten(record: Record) -> dict[str, str]:
    """A record's own values as text, and then those of its properties that have other keys."""
    merged = dict(record)
    if merged.get("type") in KINDS:
        del merged["type"]
        if "start" in merged and "label" in merged:  # which is what Neo4j calls the type
            merged["relation"] = merged.pop("label")
    for key in PROPERTY_KEYS:
        if isinstance(merged.get(key), Mapping):
            properties = merged.pop(key)
            merged |= {name: own for name, own in properties.items() if name not in merged}
    return {str(key): _to_text(str(key), value) for key, value in merged.items()}


def _to_text(key: str, value: object) -> str:
    if isinstance(value, Mapping):  # an edge's end with its properties, or a definition's
        return _to_text(key, value.get("id", value.get("val")))
    if isinstance(value, list | tuple):
        is_end = key.startswith(("source", "target")) or key == "id"
        parts = (str(each) for each in value if not isinstance(each, Mapping | list))
        return (HETIONET_SEPARATOR if is_end else "|").join(parts)
    if isinstance(value, bool):
        return json.dumps(value)
    return "" if value is None else str(value)
