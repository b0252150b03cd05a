"""Reading a JSON document that lists a graph's nodes and its edges, without holding it in memory.

networkx, Cytoscape, APOC, KGX, Hetionet and OBO Graphs all write such documents.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Any

import ijson

from kgeflow.data.ingest.readers import nesting, records, text
from kgeflow.data.ingest.readers.context import Batch, ReadContext
from kgeflow.data.ingest.readers.detection import FileStart
from kgeflow.data.ingest.readers.json_lines import is_record
from kgeflow.errors import excerpt

EDGE_KEYS = ("edges", "links", "relationships", "rels", "triples")
NODE_KEYS = ("nodes", "vertices")
PARENTS = ("", "elements.", "graph.", "graphs.item.")  # under which those keys may be
GRAPH_KEY = re.compile(rf'"({"|".join(EDGE_KEYS + NODE_KEYS)})"\s*:\s*[\[{{]')


def detect(start: FileStart, _: str) -> bool:
    """One object is a document, unless it is a line that holds a single triple."""
    if not re.match(r'\{\s*"', start.text) or start.is_plain_tsv:
        return False
    first, *others = start.lines
    if others:
        return first == "{" or not (is_record(first) or is_record(others[0]))
    return bool(GRAPH_KEY.search(first)) or not is_record(first)


def read(context: ReadContext) -> Iterator[Batch]:
    encoding = text.find_encoding(context)
    keys = nesting.check_json(context, encoding)

    def items(names: tuple[str, ...]) -> Iterator[Any] | None:
        """The items of the first of these arrays that has any."""
        for path in (parent + name for parent in PARENTS for name in names if name in keys):
            found = _stream(f"{path}.item", context, encoding)
            for first in found:
                return chain([first], found)
        return None

    first = next(items(EDGE_KEYS) or iter(()), None)
    first_source = first.get("source") if isinstance(first, dict) else None
    labels = []
    for position, node in enumerate(items(NODE_KEYS) or ()):
        record = node if isinstance(node, dict) else {"id": node}
        # D3's nodes may have no ids. Its links then give their names, or their positions.
        default_id = record.get("name", position) if isinstance(first_source, str) else position
        labels.append(records.add_node(record, default_id, context))
    edges = items(EDGE_KEYS)
    if edges is None and not context.wants_only_nodes:
        list(_stream("no such key", context, encoding))  # which reports a mistake in the syntax
        raise context.error(
            "is a JSON document with no array of edges under any of the keys "
            f"{', '.join(EDGE_KEYS)}. Save its edges in such an array, or one on each line."
        )
    has_named_nodes = labels and not any(label.lstrip("-").isdecimal() for label in labels)
    if edges and has_named_nodes and isinstance(first_source, int):
        edges = (_with_labels(edge, labels) for edge in edges)
    yield from records.edges_to_batches(_as_records(edges or iter(()), context), context)


def _with_labels(edge: Any, labels: list[str]) -> Any:
    """Replace ends that are positions among the nodes, as in networkx 1 and D3."""
    for end in ("source", "target"):
        if isinstance(edge, dict) and isinstance(edge.get(end), int):
            edge[end] = labels[edge[end]] if 0 <= edge[end] < len(labels) else None
    return edge


def _stream(path: str, context: ReadContext, encoding: str) -> Iterator[Any]:
    with text.open_text(context.file, encoding) as file:
        try:
            yield from ijson.items(text.Utf8Stream(file), path)
        except (ijson.JSONError, ValueError) as error:
            cause = str(error).removeprefix("b'").partition("\n")[0].partition("\\n")[0].rstrip(".")
            raise context.error(
                f"is not valid JSON: {cause}. Correct it, or fetch it again."
            ) from error


def _as_records(edges: Iterator[Any], context: ReadContext) -> Iterator[tuple[int, records.Record]]:
    for position, edge in enumerate(edges, 1):
        if isinstance(edge, dict):
            yield position, edge
        elif isinstance(edge, list):
            yield position, {f"column {number}": cell for number, cell in enumerate(edge, 1)}
        else:
            context.reject(position, f"{excerpt(edge)} is no edge")
