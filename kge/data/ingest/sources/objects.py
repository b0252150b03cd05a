"""Writing a table or a graph that is in Python's memory to a file, to be read like any other."""

import json
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from kgeflow.errors import InputError


def write_object(source: Any, path: Path) -> None:
    """Write a pandas, Polars or Arrow table, or a networkx or rdflib graph.

    They are known by their methods, so that none of those libraries is imported.
    """
    try:
        if hasattr(source, "is_multigraph"):
            _write_networkx(source, path)
        elif hasattr(source, "triples") and hasattr(source, "serialize"):
            syntax = "nquads" if source.context_aware else "nt"
            source.serialize(path, format=syntax, encoding="utf-8")
        elif hasattr(source, "iterrows"):
            pq.write_table(_pandas_to_arrow(source), path)
        elif hasattr(source, "lazy"):  # Arrow cannot write Polars' categories
            source.lazy().sink_parquet(path)
        else:
            pq.write_table(pa.table(source), path)
    except (TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(
            f"A {type(source).__name__} cannot be a source: {error}. Give a path, a URL, a pandas, "
            "Polars or Arrow table, or a networkx or rdflib graph."
        ) from error


def _write_networkx(graph: Any, path: Path) -> None:
    """Write it as APOC's JSON Lines, with each node's `str` as its label."""
    if len(set(map(str, graph))) < len(graph):
        raise ValueError("some of its nodes are written alike, as 1 and '1' are")
    with path.open("w", encoding="utf-8") as file:

        def write(kind: str, own: dict[str, object], properties: dict[Any, Any]) -> None:
            plain = {str(key): value for key, value in properties.items()}
            print(json.dumps({"type": kind, **own, "properties": plain}, default=str), file=file)

        for node, properties in graph.nodes(data=True):
            write("node", {"id": str(node)}, properties)
        edges = (
            graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True)
        )
        for head, tail, *key, properties in edges:
            ends: dict[str, object] = {"head": str(head), "tail": str(tail)}
            write("relationship", ends | dict(zip(["key"], key, strict=False)), properties)


def _pandas_to_arrow(frame: Any) -> pa.Table:
    """Convert a data frame. A named index becomes a column, and one of mixed types becomes text."""
    index_names = [name for name in frame.index.names if name is not None]
    frame = frame.reset_index([name for name in index_names if name not in frame.columns])
    columns = []
    for _, column in frame.items():
        try:
            columns.append(pa.array(column))
        except (pa.ArrowException, OverflowError):
            columns.append(pa.array(column.map(str, na_action="ignore"), pa.string()))
    return pa.table(columns, names=list(map(str, frame.columns)))
