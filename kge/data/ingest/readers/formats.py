"""The formats that kgeflow reads. A new one is an entry here, and the functions that it names.

`kgeflow --help` imports this module, so it names its functions and does not import them.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple


class Format(NamedTuple):
    """How to recognise and read one format. A function is named as "module.function"."""

    read: str  # yields a file's batches, given its context
    detect: str | bytes  # judges a `FileStart`. Or a pattern that the file's first bytes match
    list_tables: str | None = None  # if a file can hold several
    takes_query: bool = False
    is_line_based: bool = False  # so that its first lines are a whole file of it


# The first that recognises a file reads it.
FORMATS = {
    # PAR1 is also a protein, and may start a line.
    "parquet": Format("arrow_tables.read_parquet", rb"PAR1[\x00-\x08\x0b-\x1f]"),
    "xlsx": Format("excel.read", rb"PK\x03\x04", "excel.list_sheets"),  # other zips are unpacked
    "xls": Format("excel.read", rb"\xd0\xcf\x11\xe0", "excel.list_sheets"),
    "sqlite": Format(
        "arrow_tables.read_database", rb"SQLite format 3\x00", "arrow_tables.list_tables", True
    ),
    "duckdb": Format(
        "arrow_tables.read_database", rb"(?s).{8}DUCK.{4}\x00{4}", "arrow_tables.list_tables", True
    ),
    "sparql": Format("sparql.read", "sparql.detect"),
    "edgelist": Format("edge_lists.read", "edge_lists.detect", is_line_based=True),
    "obo": Format("obo.read", "obo.detect", is_line_based=True),
    "graphml": Format("graphml.read", "graphml.detect"),
    "rdfxml": Format("rdf.read", "rdf.detect"),
    "ntriples": Format("rdf.read", "rdf.detect", is_line_based=True),
    "nquads": Format("rdf.read", "rdf.detect", is_line_based=True),
    "turtle": Format("rdf.read", "rdf.detect"),
    "jsonld": Format("rdf.read", "rdf.detect"),
    "json": Format("json_graphs.read", "json_graphs.detect"),
    "jsonl": Format("json_lines.read", "json_lines.detect", is_line_based=True),
    "text": Format("delimited.read", "delimited.detect", is_line_based=True),
}


def function(name: str) -> Callable[..., Any]:
    """Import one of the functions that a `Format` names."""
    module, _, attribute = name.partition(".")
    found: Callable[..., Any] = getattr(import_module(f".{module}", __package__), attribute)
    return found
