"""Finding the parts of a property graph that comes as several files: edges, nodes and headers.

neo4j-admin's import files, KGX's bundles and Gremlin's CSV files are such graphs.
"""

import gzip
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kgeflow.data.ingest.sources.files import File

HEADER_WORD = re.compile(r"[-_.]?headers?$|(?<![^/])headers?[-_.](?=[^/]+$)")
PART_SUFFIX = re.compile(r"[-_.]?(part)?[-_]?\d+$")
NODES = re.compile(r'(?i):ID\b|(^|[,\t])"?~id\b')
EDGES = re.compile(r'(?i):START_ID\b|(^|[,\t])"?~from\b')
NODES_BY_NAME = re.compile(r"(?<![a-z])(nodes?|vertices)(?![a-z]|2id)")
EDGES_BY_NAME = re.compile(r"(?<![a-z])(edges?|links|rels|relationships|triples)(?![a-z])")
TABLE_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")


def find_bundle(files: Sequence["File"]) -> tuple[list["File"], list["File"]] | None:
    """Return the files of edges and those of nodes, or None if these files are no such graph."""
    headers = {
        HEADER_WORD.sub("", _stem(file)): file
        for file in files
        if HEADER_WORD.search(file.plain_name.stem)
    }
    edges, nodes = [], []
    for file in (each for each in files if each not in headers.values()):
        starts = [start for start in headers if _stem(file).startswith(start)]
        own = first_line(file)
        if starts and not (EDGES.search(own) or NODES.search(own)):
            file = replace(file, header=headers[max(starts, key=len)])
        line = first_line(file.header or file)
        if EDGES.search(line) or (
            EDGES_BY_NAME.search(file.plain_name.name) and not NODES.search(line)
        ):
            edges.append(file)
        elif NODES.search(line) or NODES_BY_NAME.search(file.plain_name.name):
            nodes.append(file)
        elif file.header:
            edges.append(file)
        elif file.plain_name.suffix in TABLE_SUFFIXES:
            return None
    is_declared = nodes or any(EDGES.search(first_line(each)) or each.header for each in edges)
    if not (edges and is_declared):
        return None
    if len({PART_SUFFIX.sub("", _stem(each)) for each in edges}) > 1:
        # neo4j-admin can be told each file's relation on its command line, which is not here.
        edges = [replace(each, relation=_relation_in_name(each)) for each in edges]
    return edges, nodes


def _relation_in_name(file: "File") -> str:
    return file.name.name[: len(PART_SUFFIX.sub("", file.plain_name.stem))]


def _stem(file: "File") -> str:
    return str(file.name.with_name(file.plain_name.stem))


def first_line(file: "File") -> str:
    """As much of a file's first line as tells whether it is such a header."""
    start = file.read_start(2**14)
    if start.startswith(b"\x1f\x8b"):
        with file.explain_errors(), gzip.open(file.path) as unpacked:
            start = unpacked.read(2**14)
    return re.split("[\r\n]", start.replace(b"\0", b"").decode(errors="replace"))[0]
